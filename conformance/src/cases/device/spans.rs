//! Operations show up in `tracing`.

use std::sync::mpsc::{self, Sender};

use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

use crate::cases::prelude::*;

pub fn register(group: &mut Group<'_>) {
    add!(group.once: operations_have_spans);
}

/// Sends the name of each span.
struct SpanRecorder(Sender<&'static str>);

impl Subscriber for SpanRecorder {
    fn new_span(&self, span: &Attributes<'_>) -> Id {
        _ = self.0.send(span.metadata().name());
        Id::from_u64(1)
    }

    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn event(&self, _: &Event<'_>) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

fn operations_have_spans(cx: &Context) -> Outcome {
    let kernels = cx.kernels()?;
    let s = &cx.stream;
    let (sender, names) = mpsc::channel();
    tracing::subscriber::with_default(SpanRecorder(sender), || {
        let x = s.zeros::<u32>(1)?;
        let y = s.alloc(1)?;
        kernels.fold(s, &x, 1, FAST)?;
        s.replay(&s.capture(|s| s.copy(&x, &y))?)?;
        s.synchronize()
    })?;
    let names: Vec<_> = names.try_iter().collect();
    for name in ["allocate", "fill", "launch", "capture", "copy", "replay", "synchronize"] {
        ensure!(names.contains(&name), "there is no span {name:?} among {names:?}");
    }
    Ok(())
}
