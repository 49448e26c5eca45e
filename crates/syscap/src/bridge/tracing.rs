//! From the `tracing` crate.

use std::fmt::{self, Write};
use std::thread::{self, ThreadId};

use tracing_core::dispatcher::SetGlobalDefaultError;
use tracing_core::field::{Field, Visit};
use tracing_core::span::{Attributes, Id, Record};
use tracing_core::{Dispatch, Event, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;

use crate::{Level, Time};

/// Sends all of `tracing`'s spans and events to the recorder. When no one records it does nothing,
/// so `tracing`'s macros stay switched off.
///
/// It fails if the program has a subscriber already; add a [`TracingLayer`] to that one instead.
pub fn init_tracing() -> Result<(), SetGlobalDefaultError> {
    if !crate::is_active() {
        return Ok(());
    }
    let subscriber = tracing_subscriber::registry().with(TracingLayer::new());
    tracing_core::dispatcher::set_global_default(Dispatch::new(subscriber))
}

/// A layer that makes a mark of each time that a span is entered, and a log of each event.
///
/// A mark's group is the span's crate, and its message the span's fields. Unlike the rest of this
/// crate, the layer allocates for each span while someone records, as `tracing`'s registry does.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct TracingLayer {}

impl TracingLayer {
    /// A layer for `tracing_subscriber::registry().with(…)`.
    pub fn new() -> Self {
        Self {}
    }
}

/// Kept with each span.
struct Timed {
    fields: String,
    /// A span may be entered on several threads, and again on one.
    entered: Vec<(ThreadId, Time)>,
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for TracingLayer {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        if let Some(span) = crate::is_active().then(|| context.span(id)).flatten() {
            let mut fields = String::new();
            attributes.record(&mut Fields { out: &mut fields, is_first: true });
            span.extensions_mut().replace(Timed { fields, entered: Vec::new() });
        }
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, S>) {
        with_timed(id, &context, |timed, _| {
            values
                .record(&mut Fields { is_first: timed.fields.is_empty(), out: &mut timed.fields });
        });
    }

    fn on_enter(&self, id: &Id, context: Context<'_, S>) {
        with_timed(id, &context, |timed, _| {
            timed.entered.push((thread::current().id(), Time::now()))
        });
    }

    fn on_exit(&self, id: &Id, context: Context<'_, S>) {
        with_timed(id, &context, |timed, span| {
            let (here, end) = (thread::current().id(), Time::now());
            if let Some(index) = timed.entered.iter().rposition(|(thread, _)| *thread == here) {
                let group = span.target().split("::").next().unwrap_or_default();
                let (_, start) = timed.entered.remove(index);
                crate::mark!(group, span.name(), start..end, "{}", timed.fields);
            }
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

fn with_timed<S: Subscriber + for<'a> LookupSpan<'a>>(
    id: &Id,
    context: &Context<'_, S>,
    work: impl FnOnce(&mut Timed, &tracing_core::Metadata<'_>),
) {
    if let Some(span) = crate::is_active().then(|| context.span(id)).flatten()
        && let Some(timed) = span.extensions_mut().get_mut::<Timed>()
    {
        work(timed, span.metadata());
    }
}

struct EventFields<'a>(&'a Event<'a>);

impl fmt::Display for EventFields<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.record(&mut Fields { out, is_first: true });
        Ok(())
    }
}

/// Writes `message key=value key=value`.
struct Fields<'a> {
    out: &'a mut dyn Write,
    is_first: bool,
}

impl Visit for Fields<'_> {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        let gap = if std::mem::take(&mut self.is_first) { "" } else { " " };
        // An error only says that the message is full.
        let _ = match field.name() {
            "message" => write!(self.out, "{gap}{value:?}"),
            name => write!(self.out, "{gap}{name}={value:?}"),
        };
    }
}
