//! A program gets the result of running its operations one by one, in the order they were submitted.

mod executor;
mod hazards;
mod interpreter;
mod program;
mod routes;
mod strategy;

use self::executor::Executor;
use self::interpreter::Interpreter;
use self::routes::Routes;
use self::strategy::Features;
use super::prelude::*;
use crate::runner::protocol::Reply;

/// The soak profile's cases then run over a million operations.
const EFFORT: Effort = Effort { quick: 40, soak: 8000 };

pub fn register(group: &mut Group<'_>) {
    hazards::register(group);
    add!(group.once: programs_on_streams, programs_on_threads, programs_with_graphs);
    add!(group.once: programs_with_blas, programs_on_two_devices);
    add!(group.once: programs_with_hidden_state, programs_with_collectives, programs_while_traced);
}

fn programs_on_streams(cx: &Context) -> Outcome {
    check_programs(cx, Features::default())
}

fn programs_on_threads(cx: &Context) -> Outcome {
    check_programs(cx, Features { threads: true, ..Features::default() })
}

fn programs_with_graphs(cx: &Context) -> Outcome {
    check_programs(cx, Features { graphs: true, ..Features::default() })
}

fn programs_with_blas(cx: &Context) -> Outcome {
    cx.require(Capability::Blas)?;
    check_programs(cx, Features { threads: true, graphs: true, blas: true, ..Features::default() })
}

fn programs_on_two_devices(cx: &Context) -> Outcome {
    let blas = cx.device.supports(Capability::Blas);
    check_programs(
        cx,
        Features { threads: true, graphs: true, devices: true, blas, ..Features::default() },
    )
}

fn programs_with_hidden_state(cx: &Context) -> Outcome {
    check_programs(
        cx,
        Features { threads: true, graphs: true, hidden_state: true, ..Features::default() },
    )
}

fn programs_with_collectives(cx: &Context) -> Outcome {
    cx.require(Capability::Collectives)?;
    check_programs(cx, Features { graphs: true, collectives: true, ..Features::default() })
}

fn programs_while_traced(cx: &Context) -> Outcome {
    let file = tempfile::NamedTempFile::new()?;
    let trace = match corral_core::Trace::start(file.path()) {
        Err(error) if error.kind() == Busy => {
            return cx.require_that(false, "CORRAL_TRACE to be unset");
        }
        started => started?,
    };
    let blas = cx.device.supports(Capability::Blas);
    check_programs(
        cx,
        Features { threads: true, graphs: true, blas, hidden_state: true, ..Features::default() },
    )?;
    trace.stop()?;
    let text = std::fs::read_to_string(file.path())?;
    let parsed = serde_json::from_str::<serde::de::IgnoredAny>(&text);
    ensure!(parsed.is_ok(), "the trace is not JSON: {parsed:?}");
    ensure!(text.contains(r#""cat":"copy""#), "the trace has no copy with a time");
    Ok(())
}

fn check_programs(cx: &Context, features: Features) -> Outcome {
    let second = if features.devices { cx.second_device()? } else { cx.device };
    if features.devices && cx.device.can_access_peer(second)? {
        // Copies then go directly one way, and through the host the other.
        _ = cx.device.enable_peer_access(second);
        second.disable_peer_access(cx.device)?;
    }
    let routes = Routes::new(cx, features)?;
    let random = routes.random_bytes(&cx.stream)?;
    cx.for_all(EFFORT, strategy::generate_programs(features), |program| {
        let routes = routes.restart_on(&cx.stream)?;
        let mut executor = Executor::new([cx.device, second], &routes)?;
        let mut interpreter = Interpreter::new(&random);
        for step in &program.0 {
            if step.on_new_thread {
                on_another_thread(|| executor.run(&step.action))?;
            } else {
                executor.run(&step.action)?;
            }
            interpreter.run(&step.action);
        }
        let actual = executor.finish()?;
        let expected = interpreter.finish();
        for (actual, (description, expected)) in actual.iter().zip(&expected.observations) {
            if let Some(index) =
                (0..expected.len()).find(|index| actual[*index] != expected[*index])
            {
                let actual = actual[index];
                let expected = expected[index];
                return Err(Stop::Failed(format!(
                    "element {index} of {description} is {actual}, expected {expected}"
                )));
            }
        }
        Reply::Verified { operations: expected.operations }.send();
        Ok(())
    })
}
