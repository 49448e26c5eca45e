//! Forwards the spans and events of the `tracing` crate.

use std::fmt::{self, Write};
use std::thread::{self, ThreadId};

use syscap_rt::event::STRETCH_GROUP;
use tracing_core::dispatcher::SetGlobalDefaultError;
use tracing_core::field::{Field, Visit};
use tracing_core::span::{Attributes, Id, Record};
use tracing_core::{Dispatch, Event, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;

use crate::{Level, Time};

/// Sends all of `tracing`'s spans and events to the recorder. Without a recorder, this does
/// nothing, so `tracing`'s macros stay disabled.
///
/// This fails if the program already has a subscriber. Add a [`TracingLayer`] to that subscriber
/// instead.
pub fn init_tracing() -> Result<(), SetGlobalDefaultError> {
    if !crate::is_active() {
        return Ok(());
    }
    let subscriber = tracing_subscriber::registry().with(TracingLayer::new());
    tracing_core::dispatcher::set_global_default(Dispatch::new(subscriber))
}

/// A layer that records a mark for each span, and a log message for each event.
///
/// A mark lasts from the span's creation to its close, across awaits and threads. The layer also
/// records each stretch in which the span was entered, so that reports can tell the span's own work
/// from that of other tasks.
///
/// A mark's group is the span's crate, and its message is the span's fields. Unlike the rest of this
/// crate, the layer allocates for each span during a recording, as `tracing`'s registry does.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct TracingLayer {}

impl TracingLayer {
    /// Creates a layer for `tracing_subscriber::registry().with(…)`.
    pub fn new() -> Self {
        Self {}
    }
}

/// The data that the layer stores with each span.
struct SpanData {
    created: Time,
    fields: String,
    was_entered: bool,
    /// The entries that have not exited yet. A span may be entered on several threads, and
    /// recursively on one.
    entered: Vec<(ThreadId, Time)>,
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for TracingLayer {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        if crate::is_active()
            && let Some(span) = context.span(id)
        {
            let mut fields = String::new();
            attributes.record(&mut FieldWriter { out: &mut fields, is_first: true });
            span.extensions_mut().replace(SpanData {
                created: Time::now(),
                fields,
                was_entered: false,
                entered: Vec::new(),
            });
        }
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, S>) {
        with_span_data(id, &context, |data, _| {
            values.record(&mut FieldWriter {
                is_first: data.fields.is_empty(),
                out: &mut data.fields,
            });
        });
    }

    fn on_enter(&self, id: &Id, context: Context<'_, S>) {
        with_span_data(id, &context, |data, _| {
            data.entered.push((thread::current().id(), Time::now()))
        });
    }

    fn on_exit(&self, id: &Id, context: Context<'_, S>) {
        with_span_data(id, &context, |data, span| {
            let current = thread::current().id();
            let end = Time::now();
            if let Some(index) = data.entered.iter().rposition(|(thread, _)| *thread == current) {
                let (_, start) = data.entered.remove(index);
                data.was_entered = true;
                crate::mark!(STRETCH_GROUP, span.name(), start..end, "{}", data.created.as_nanos());
            }
        });
    }

    fn on_close(&self, id: Id, context: Context<'_, S>) {
        with_span_data(&id, &context, |data, span| {
            let end = Time::now();
            // An empty stretch says that no work of the closing thread belongs to the span.
            if !data.was_entered {
                crate::mark!(STRETCH_GROUP, span.name(), end..end, "{}", data.created.as_nanos());
            }
            let group = span.target().split("::").next().unwrap_or_default();
            crate::mark!(group, span.name(), data.created..end, "{}", data.fields);
        });
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let level = match *event.metadata().level() {
            tracing_core::Level::ERROR => Level::Error,
            tracing_core::Level::WARN => Level::Warning,
            tracing_core::Level::INFO => Level::Info,
            _ => Level::Debug,
        };
        crate::log!(level, event.metadata().target(), "{}", EventFields(event));
    }
}

fn with_span_data<S: Subscriber + for<'a> LookupSpan<'a>>(
    id: &Id,
    context: &Context<'_, S>,
    work: impl FnOnce(&mut SpanData, &tracing_core::Metadata<'_>),
) {
    if crate::is_active()
        && let Some(span) = context.span(id)
        && let Some(data) = span.extensions_mut().get_mut::<SpanData>()
    {
        work(data, span.metadata());
    }
}

struct EventFields<'a>(&'a Event<'a>);

impl fmt::Display for EventFields<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.record(&mut FieldWriter { out, is_first: true });
        Ok(())
    }
}

/// A visitor that writes `message key=value key=value`.
struct FieldWriter<'a> {
    out: &'a mut dyn Write,
    is_first: bool,
}

impl Visit for FieldWriter<'_> {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        let separator = if std::mem::take(&mut self.is_first) { "" } else { " " };
        // An error only means that the message is full.
        let _ = match field.name() {
            "message" => write!(self.out, "{separator}{value:?}"),
            name => write!(self.out, "{separator}{name}={value:?}"),
        };
    }
}
