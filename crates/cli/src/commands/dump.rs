//! `syscap dump`, which prints the raw capture frames as JSON.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use syscap_format::{Body, Bus, CounterValue, Frame, Stack};
use syscap_views::text::counter_json;

use super::input::InputArgs;
use super::output::{to_stdout, write_json};

/// Print the raw records of a capture file, one line of JSON each
#[derive(clap::Args)]
pub struct DumpArgs {
    #[command(flatten)]
    input: InputArgs,
}

impl DumpArgs {
    pub fn run(self) -> Result<()> {
        let input = self.input.open(&Default::default())?;
        let mut reader = input.reader()?;
        let mut counters = CounterTypes::default();
        to_stdout(|out| {
            while let Some(frame) = reader.next_frame().with_context(|| input.cannot_read())? {
                write_json(out, &to_json(frame, &mut counters), false)?;
            }
            Ok(())
        })?;
        for warning in syscap_capture::damage_warnings(&reader) {
            log::warn!("{warning}");
        }
        Ok(())
    }
}

/// The initial value of each counter that has been defined so far. It gives the counter's type.
type CounterTypes = foldhash::HashMap<u32, CounterValue>;

fn to_json(Frame { stamp, body, .. }: Frame<'_>, counters: &mut CounterTypes) -> Value {
    let mut frame = json!({ "type": body.kind().name(), "time": stamp.time.0, "cpu": stamp.cpu, "pid": stamp.pid.0 });
    if let (Value::Object(frame), Value::Object(fields)) = (&mut frame, fields(body, counters)) {
        frame.extend(fields);
    }
    frame
}

fn fields(body: Body<'_>, types: &mut CounterTypes) -> Value {
    // Addresses are strings, because many JSON readers round numbers above 2⁵³.
    let address = |address: u64| format!("{address:#x}");
    let addresses = |stack: Stack<'_>| stack.iter().map(address).collect::<Vec<_>>();
    match body {
        Body::Sample { tid, stack, .. } => {
            json!({ "tid": tid.map(|tid| tid.0), "stack": addresses(stack) })
        }
        Body::Map { start, end, offset, inode, path, build_id, .. } => json!({
            "start": address(start),
            "end": address(end),
            "offset": offset,
            "inode": inode,
            "path": path.to_string(),
            "build_id": build_id,
        }),
        Body::Process { command_line, .. } => json!({ "command": command_line.to_string() }),
        Body::Fork { child, .. } => json!({ "child": child.0 }),
        Body::Jitmap { names, .. } => {
            let names =
                names.map(|(at, name)| json!({ "address": address(at), "name": name.to_string() }));
            json!({ "names": names.collect::<Vec<_>>() })
        }
        Body::CounterDefinitions { counters, .. } => {
            types.extend(counters.clone().map(|counter| (counter.id.0, counter.value)));
            let counters = counters.map(|counter| {
                json!({
                    "id": counter.id.0,
                    "category": counter.category.to_string(),
                    "name": counter.name.to_string(),
                    "description": counter.description.to_string(),
                    "float": matches!(counter.value, CounterValue::Float(_)),
                    "value": counter_json(counter.value),
                })
            });
            json!({ "counters": counters.collect::<Vec<_>>() })
        }
        Body::CounterValues { values, .. } => {
            let values = values.map(|(id, value)| {
                let initial = types.get(&id.0).copied().unwrap_or(CounterValue::Int(0));
                json!({ "id": id.0, "value": counter_json(value.typed_like(initial)) })
            });
            json!({ "values": values.collect::<Vec<_>>() })
        }
        Body::Mark { duration, group, name, message, .. } => json!({
            "duration": duration.0,
            "group": group.to_string(),
            "name": name.to_string(),
            "message": message.to_string(),
        }),
        Body::Metadata { id, value, .. } => {
            json!({ "id": id.to_string(), "value": value.to_string() })
        }
        Body::Log { severity, domain, message, .. } => {
            json!({ "severity": severity.0, "domain": domain.to_string(), "message": message.to_string() })
        }
        Body::FileChunk { path, is_last, data, .. } => {
            json!({ "path": path.to_string(), "last": is_last, "data": hex::encode(data) })
        }
        Body::Allocation { tid, address: at, size, stack, .. } => {
            json!({ "tid": tid.0, "address": address(at), "size": size, "stack": addresses(stack) })
        }
        Body::Overlay { layer, source, destination, .. } => {
            json!({ "layer": layer, "source": source.to_string(), "destination": destination.to_string() })
        }
        Body::Trace { tid, entering, stack, .. } => {
            json!({ "tid": tid.0, "entering": entering, "stack": addresses(stack) })
        }
        Body::DbusMessage { bus, too_large, data, .. } => {
            let bus = match bus {
                Bus::System => "system",
                Bus::Session => "session",
                Bus::Accessibility => "accessibility",
                Bus::Other => "other",
            };
            json!({ "bus": bus, "too_large": too_large, "data": hex::encode(data) })
        }
        _ => Value::Null,
    }
}
