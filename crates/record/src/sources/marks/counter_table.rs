//! Translates clients' counter ids into ids that are unique in the recording.

use anyhow::Result;
use foldhash::HashMap;
use syscap_base::clock::now;
use syscap_capture::Event;
use syscap_format::{Counter, CounterId, CounterValue, Pid, RawCounterValue, Stamp};

use crate::context::SourceContext;

/// The scope within which a client's counter ids are unique.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Scope {
    /// syscap's clients number their counters in each program that a process runs.
    Program(Option<Pid>, u64),
    /// Sysprof's clients number their counters in each thread.
    Ring(u64),
}

#[derive(Default)]
pub struct CounterTable {
    /// The recording's id for each client's id.
    ids: HashMap<(Scope, CounterId), CounterId>,
    /// The latest definition of each client's id in a process, for a thread that sets a counter
    /// which another thread defined.
    ids_by_process: HashMap<(Pid, CounterId), CounterId>,
    /// The definitions by the recording's ids, which are kept for later segments.
    definitions: HashMap<CounterId, CounterDefinition>,
}

struct CounterDefinition {
    pid: Pid,
    category: String,
    name: String,
    description: String,
    last_value: CounterValue,
}

impl CounterTable {
    pub fn emit_definitions<'a>(
        &mut self,
        stamp: Stamp,
        scope: Scope,
        counters: impl Iterator<Item = Counter<'a>>,
        context: &mut SourceContext,
    ) -> Result<()> {
        let mut counters: Vec<_> = counters.collect();
        for counter in &mut counters {
            let client_id = counter.id;
            counter.id = match scope {
                // The counter's values may have arrived first, through another thread's ring.
                Scope::Program(..) => self.translate(stamp.pid, scope, client_id, context),
                Scope::Ring(_) => context.new_counter_id(),
            };
            self.ids.insert((scope, client_id), counter.id);
            self.ids_by_process.insert((stamp.pid, client_id), counter.id);
            let definition = CounterDefinition {
                pid: stamp.pid,
                category: counter.category.to_string_lossy().into_owned(),
                name: counter.name.to_string_lossy().into_owned(),
                description: counter.description.to_string_lossy().into_owned(),
                last_value: counter.value,
            };
            self.definitions.insert(counter.id, definition);
        }
        context.emit(stamp, Event::CounterDefinitions(&counters))
    }

    pub fn emit_values(
        &mut self,
        stamp: Stamp,
        scope: Scope,
        values: impl Iterator<Item = (CounterId, RawCounterValue)>,
        context: &mut SourceContext,
    ) -> Result<()> {
        let translate = |(id, value)| (self.translate(stamp.pid, scope, id, context), value);
        let values: Vec<_> = values.map(translate).collect();
        context.emit(stamp, Event::CounterValues(&values))?;
        for (id, value) in values {
            if let Some(definition) = self.definitions.get_mut(&id) {
                definition.last_value = value.typed_like(definition.last_value);
            }
        }
        Ok(())
    }

    /// Defines the counters of running processes in a new segment, at their last values, and
    /// forgets all other counters.
    pub fn begin_segment(&mut self, context: &mut SourceContext) -> Result<()> {
        self.definitions.retain(|_, definition| context.processes().is_running(definition.pid));
        self.ids.retain(|_, id| self.definitions.contains_key(id));
        self.ids_by_process.retain(|_, id| self.definitions.contains_key(id));
        for (&id, definition) in &self.definitions {
            let CounterDefinition { pid, category, name, description, last_value } = definition;
            let counter = Counter::new(id, category, name, *last_value).described(description);
            context.emit(Stamp::new(now(), *pid), Event::CounterDefinitions(&[counter]))?;
        }
        Ok(())
    }

    fn translate(
        &mut self,
        pid: Pid,
        scope: Scope,
        client_id: CounterId,
        context: &mut SourceContext,
    ) -> CounterId {
        if let Some(&id) = self.ids.get(&(scope, client_id)) {
            return id;
        }
        if let Scope::Ring(_) = scope
            && let Some(&id) = self.ids_by_process.get(&(pid, client_id))
        {
            return id;
        }
        let id = context.new_counter_id();
        self.ids.insert((scope, client_id), id);
        id
    }
}
