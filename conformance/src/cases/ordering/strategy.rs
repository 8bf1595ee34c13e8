//! Generates programs. Steps are drawn with no regard for each other, so that any can be shrunk away,
//! and are then made legal.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::strategy::Union;

use super::program::*;

/// What programs may use, beside several streams of one device.
#[derive(Clone, Copy, Debug, Default)]
pub struct Features {
    pub threads: bool,
    pub graphs: bool,
    pub blas: bool,
    pub devices: bool,
    /// Module variables, random numbers and foreign calls.
    pub hidden_state: bool,
    pub collectives: bool,
}

pub fn generate_programs(features: Features) -> impl Strategy<Value = Program> {
    let step =
        (generate_action(features), prop::bool::weighted(if features.threads { 0.3 } else { 0.0 }))
            .prop_map(|(action, on_new_thread)| Step { action, on_new_thread });
    vec(step, 0..=STEPS).prop_map(legalize)
}

/// Views of one length. Long ones are common, so that most pairs in a buffer overlap.
fn generate_views<const N: usize>(
    features: Features,
    len: impl Strategy<Value = usize>,
) -> impl Strategy<Value = [View; N]> {
    let buffers = BUFFERS.len() - usize::from(!features.devices);
    (len, prop::array::uniform((0..buffers, 0..LEN))).prop_map(|(len, positions): (_, [_; N])| {
        positions.map(|(buffer, start)| View { buffer, start: start % (LEN - len + 1), len })
    })
}

fn generate_mix(features: Features) -> impl Strategy<Value = Mix> {
    let delay = prop_oneof![4 => Just(0), 2 => Just(100), 1 => Just(1000)];
    (generate_views(features, 1..=LEN), 1..4u32, 0..MODULUS, delay).prop_map(
        |([from, to], weight, salt, delay_micros)| Mix { from, to, weight, salt, delay_micros },
    )
}

/// One of the choices whose weight is not zero.
fn one_of<T: std::fmt::Debug + 'static>(choices: Vec<(u32, BoxedStrategy<T>)>) -> BoxedStrategy<T> {
    Union::new_weighted(choices.into_iter().filter(|(weight, _)| *weight > 0).collect()).boxed()
}

macro_rules! choices {
    ($($weight:expr => $strategy:expr => $make:expr,)+) => {
        one_of(vec![$(($weight, $strategy.prop_map($make).boxed())),+])
    };
}

fn to_pinned(view: View) -> View {
    View { buffer: PINNED, ..view }
}

fn generate_work(features: Features) -> BoxedStrategy<Work> {
    let view_and_value = || (generate_views(features, 1..=LEN), 0..MODULUS);
    let pair = || generate_views(features, 1..=LEN);
    let copy_through = |route| move |[from, to]: [View; 2]| Work::CopyThrough { route, from, to };
    let hidden_state = u32::from(features.hidden_state);
    choices![
        2 => view_and_value() => |([view], value)| Work::Fill(view, value),
        3 => pair() => |[from, to]| Work::Copy { from, to },
        1 => view_and_value() => |([view], salt)| Work::Write(view, salt),
        8 => generate_mix(features) => Work::Mix,
        2 => pair() => copy_through(Route::Temporary),
        4 * hidden_state => pair() => copy_through(Route::Variable),
        4 * hidden_state => pair() => copy_through(Route::ForeignCall),
        3 * hidden_state => view_and_value() => |([view], _)| Work::Random(view),
        8 * u32::from(features.collectives) => pair() => copy_through(Route::AllReduce),
        1 => view_and_value() => |([view], amount)| Work::Callback(to_pinned(view), amount),
        6 * u32::from(features.blas) => generate_views(features, Just(SIDE * SIDE))
            => |[a, b, c]| Work::Gemm { a, b, c },
    ]
}

fn generate_action(features: Features) -> BoxedStrategy<Action> {
    let stream = || 0..STREAMS.len() - usize::from(!features.devices);
    let view = || generate_views(features, 1..=LEN);
    let threads = u32::from(features.threads);
    let graphs = u32::from(features.graphs);
    let local = Features { devices: false, ..features };
    let extra_len = prop_oneof![3 => Just(0), 1 => 0..200usize];
    choices![
        40 => (stream(), generate_work(features)) => |(stream, work)| Action::Submit { stream, work },
        5 => (stream(), view()) => |(stream, [view])| Action::Snapshot { stream, view },
        1 => (stream(), view()) => |(stream, [view])| Action::Download { stream, view },
        1 => (view(), 0..MODULUS) => |([view], amount)| Action::HostAdd(to_pinned(view), amount),
        5 => (stream(), view(), extra_len, 0..MODULUS) => |(stream, [view], extra_len, salt)| {
            Action::Reallocate { stream, buffer: view.buffer, extra_len, salt }
        },
        2 => (stream(), stream()) => |(stream, other)| Action::Wait { stream, other },
        1 => stream() => |stream| Action::Synchronize { stream },
        1 => stream() => |stream| Action::ReplaceStream { stream },
        1 => Just(()) => |()| Action::Trim,
        6 * threads => vec((stream(), generate_mix(features)), 2..5) => Action::Concurrent,
        7 * graphs => (0..3usize, 0..GRAPHS, vec((0..BRANCHES, generate_work(local)), 1..=NODES))
            => |(stream, graph, nodes)| Action::Capture { stream, graph, nodes },
        18 * graphs => (0..3usize, 0..GRAPHS) => |(stream, graph)| Action::Replay { stream, graph },
        8 * graphs => (0..GRAPHS, 0..NODES, generate_mix(local))
            => |(graph, node, mix)| Action::Update { graph, node, mix },
    ]
}

/// Whether a kernel on `stream` can take `buffer`.
fn can_access(stream: usize, buffer: usize) -> bool {
    BUFFERS[buffer].is_none_or(|device| device == STREAMS[stream])
}

/// Changes `stream`, if need be, to one that reaches `buffer`.
fn select_stream(stream: &mut usize, buffer: usize) {
    if !can_access(*stream, buffer) {
        *stream = (0..STREAMS.len())
            .find(|index| can_access(*index, buffer))
            .expect("each device has one");
    }
}

/// Moves `work` to a stream that can run it. Returns false if there is none.
fn assign_stream(stream: &mut usize, work: &Work) -> bool {
    let views = match *work {
        Work::Fill(view, _) | Work::Write(view, _) | Work::Callback(view, _) => vec![view],
        // One end of a copy may be on another device.
        Work::Copy { from, to } => vec![if can_access(*stream, from.buffer) { from } else { to }],
        Work::CopyThrough { route: Route::Temporary, .. } => vec![],
        Work::CopyThrough { route: Route::AllReduce, from, to }
            if from.overlaps(to) || [from.buffer, to.buffer].contains(&PINNED) =>
        {
            return false;
        }
        Work::CopyThrough { from, to, .. } => vec![from, to],
        Work::Random(view) => vec![view],
        Work::Mix(Mix { from, to, .. }) => vec![from, to],
        Work::Gemm { a, b, c } => {
            if c.overlaps(a) || c.overlaps(b) || [a, b, c].iter().any(|view| view.buffer == PINNED)
            {
                return false;
            }
            vec![a, b, c]
        }
    };
    views.iter().for_each(|view| select_stream(stream, view.buffer));
    views.iter().all(|view| can_access(*stream, view.buffer))
}

fn legalize(mut steps: Vec<Step>) -> Program {
    // For each graph that exists, its nodes that can be updated.
    let mut launches: [Option<Vec<usize>>; GRAPHS] = Default::default();
    steps.retain_mut(|step| {
        match &mut step.action {
            Action::Submit { stream, work } => return assign_stream(stream, work),
            Action::Snapshot { stream, view: View { buffer, .. } }
            | Action::Download { stream, view: View { buffer, .. } }
            | Action::Reallocate { stream, buffer, .. } => select_stream(stream, *buffer),
            Action::Concurrent(mixes) => {
                for (stream, mix) in mixes {
                    *mix = Mix { delay_micros: mix.delay_micros, ..Mix::add(mix.to, mix.salt) };
                    select_stream(stream, mix.to.buffer);
                }
            }
            Action::Capture { stream, graph, nodes } => {
                nodes.retain(|(_, work)| assign_stream(stream, work));
                let mixes = (0..nodes.len()).filter(|node| matches!(nodes[*node].1, Work::Mix(_)));
                launches[*graph] = Some(mixes.collect());
            }
            Action::Replay { graph, .. } => return launches[*graph].is_some(),
            Action::Update { graph, node, .. } => match launches[*graph].as_deref() {
                None | Some([]) => return false,
                Some(mixes) => *node = mixes[*node % mixes.len()],
            },
            _ => {}
        }
        true
    });
    Program(steps)
}
