//! Collects marks, logs and counters, which may come in any order.

use foldhash::{HashMap, HashSet};
use syscap_format::{CounterId, CounterValue, Nanos, Pid, RawCounterValue, Severity, Stamp, Tid};

use syscap_rt::event::STRETCH_GROUP;

use crate::model::{Counter, Events, Log, Mark, Sender, Stretch};

#[derive(Default)]
pub struct EventCollector {
    events: Events,
    /// The index of each kind of mark. A key is the group, a NUL, and the name.
    mark_kinds: HashMap<Vec<u8>, u32>,
    /// The key and the index of the previous mark's kind. The next mark usually has the same.
    previous_kind: (Vec<u8>, u32),
    /// The process, the start and the name of each span that has stretches.
    span_names: Vec<(Pid, Nanos, Vec<u8>)>,
    /// The index of each counter. Sysprof's recorder lets the ids of different processes collide.
    counter_indices: HashMap<(Pid, CounterId), usize>,
    /// When each counter was defined.
    definition_times: Vec<Nanos>,
    /// The values for which no definition has come yet.
    undefined_values: HashMap<(Pid, CounterId), Vec<(Nanos, RawCounterValue)>>,
}

impl EventCollector {
    pub fn add_mark(
        &mut self,
        stamp: Stamp,
        tid: Option<Tid>,
        duration: Nanos,
        group: &[u8],
        name: &[u8],
        message: &[u8],
    ) {
        let sender = self.events.senders.insert_full(Sender { pid: stamp.pid, tid }).0 as u32;
        let duration = duration.max(Nanos(0));
        if group == STRETCH_GROUP.as_bytes()
            && let Ok(span_start) = to_text(message).parse()
        {
            let key = (stamp.pid, Nanos(span_start));
            let stretches = self.events.stretches.entry(key).or_default();
            if stretches.is_empty() {
                self.span_names.push((key.0, key.1, name.into()));
            }
            stretches.push(Stretch {
                span: stamp.time..Nanos(stamp.time.0.saturating_add(duration.0)),
                sender,
            });
            return;
        }
        let kind = self.intern_mark_kind(group, name);
        let message_offset = self.store_mark_message(message);
        self.events.marks.push(Mark { start: stamp.time, duration, kind, sender, message_offset });
    }

    /// Adds a mark for each span that ran, but had not closed when the recording ended.
    fn add_unclosed_spans(&mut self) {
        if self.span_names.is_empty() {
            return;
        }
        let events = &self.events;
        let closed: HashSet<_> =
            events.marks.iter().map(|mark| (events.sender(mark.sender).pid, mark.start)).collect();
        for (pid, start, name) in std::mem::take(&mut self.span_names) {
            let key = (pid, start);
            let last = self.events.stretches[&key].iter().max_by_key(|stretch| stretch.span.end);
            if let Some(last) = last.filter(|_| !closed.contains(&key)) {
                let duration = Nanos(last.span.end.0.saturating_sub(start.0));
                let tid = self.events.sender(last.sender).tid;
                self.add_mark(Stamp::new(start, pid), tid, duration, b"unclosed span", &name, b"");
            }
        }
    }

    /// Returns the message's offset. A mark shares the previous mark's message if they are equal.
    fn store_mark_message(&mut self, message: &[u8]) -> usize {
        let messages = &mut self.events.mark_messages;
        if let Some(previous) = self.events.marks.last()
            && messages[previous.message_offset..messages.len() - 1] == *message
        {
            return previous.message_offset;
        }
        let offset = messages.len();
        messages.extend_from_slice(message);
        messages.push(0);
        offset
    }

    fn intern_mark_kind(&mut self, group: &[u8], name: &[u8]) -> u32 {
        let (key, kind) = &mut self.previous_kind;
        if key.strip_prefix(group).and_then(|rest| rest.strip_prefix(b"\0")) == Some(name) {
            return *kind;
        }
        key.clear();
        key.extend_from_slice(group);
        key.push(0);
        key.extend_from_slice(name);
        if let Some(&known) = self.mark_kinds.get(key) {
            *kind = known;
        } else {
            *kind = self.events.mark_kinds.len() as u32;
            self.events.mark_kinds.push((to_text(group), to_text(name)));
            self.mark_kinds.insert(key.clone(), *kind);
        }
        *kind
    }

    pub fn add_log(
        &mut self,
        stamp: Stamp,
        tid: Option<Tid>,
        severity: Severity,
        domain: &[u8],
        message: &[u8],
    ) {
        self.events.logs.push(Log {
            time: stamp.time,
            sender: Sender { pid: stamp.pid, tid },
            severity,
            domain: to_text(domain),
            message: to_text(message),
        });
    }

    pub fn define_counters(&mut self, stamp: Stamp, definitions: &[syscap_format::Counter<'_>]) {
        for definition in definitions {
            let key = (stamp.pid, definition.id);
            let category = definition.category.to_string();
            let name = definition.name.to_string();
            let known = self.counter_indices.get(&key).map(|&index| &self.events.counters[index]);
            if known.is_some_and(|known| known.category == category && known.name == name) {
                continue;
            }
            self.counter_indices.insert(key, self.events.counters.len());
            self.definition_times.push(stamp.time);
            self.events.counters.push(Counter {
                pid: stamp.pid,
                category,
                name,
                description: definition.description.to_string(),
                initial_value: definition.value,
                values: self.undefined_values.remove(&key).unwrap_or_default(),
            });
        }
    }

    pub fn set_counters(&mut self, stamp: Stamp, values: &[(CounterId, RawCounterValue)]) {
        for &(id, value) in values {
            let series = match self.counter_indices.get(&(stamp.pid, id)) {
                Some(&index) => &mut self.events.counters[index].values,
                None => self.undefined_values.entry((stamp.pid, id)).or_default(),
            };
            series.push((stamp.time, value));
        }
    }

    pub fn finish(mut self) -> Events {
        self.add_unclosed_spans();
        self.assign_undefined_values();
        // A definition's own value is often a placeholder, so it counts only if there is no other.
        for (counter, time) in self.events.counters.iter_mut().zip(self.definition_times) {
            if counter.values.is_empty() {
                counter.values.push((time, counter.initial_value.into()));
            }
        }
        for counter in &mut self.events.counters {
            counter.values.sort_by_key(|(time, _)| *time);
        }
        self.events.logs.sort_by_key(|log| log.time);
        self.events
    }

    /// A counter may be set under another pid than it was defined with. Such values go to the last
    /// counter with their id, or else to a counter of their own.
    fn assign_undefined_values(&mut self) {
        let mut last_with_id = HashMap::<CounterId, usize>::default();
        for (&(_, id), &index) in &self.counter_indices {
            let last = last_with_id.entry(id).or_default();
            *last = index.max(*last);
        }
        let mut undefined: Vec<_> = self.undefined_values.drain().collect();
        undefined.sort_unstable_by_key(|(key, _)| *key);
        for ((pid, id), values) in undefined {
            match last_with_id.get(&id) {
                Some(&index) => self.events.counters[index].values.extend(values),
                None => self.events.counters.push(Counter {
                    pid,
                    category: "[undefined]".into(),
                    name: id.0.to_string(),
                    description: String::new(),
                    initial_value: CounterValue::Int(0),
                    values,
                }),
            }
        }
    }
}

fn to_text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
