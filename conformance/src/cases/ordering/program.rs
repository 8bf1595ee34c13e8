//! The language of generated programs, and how one is printed.
//!
//! Buffers hold whole numbers below [`MODULUS`], as `f32`, so that kernels, copies and BLAS all give
//! exact results on the same memory.

use std::fmt::{self, Debug, Formatter};
use std::ops::Range;

pub const MODULUS: u32 = 1021;
/// The elements in each buffer.
pub const LEN: usize = 48;
/// The side of the square matrices. Their GEMM results stay below 2²⁴.
pub const SIDE: usize = 3;
pub const GRAPHS: usize = 2;
/// The most steps in a program, and nodes in a graph.
pub const STEPS: usize = 63;
pub const NODES: usize = 6;
/// The streams of a recording.
pub const BRANCHES: usize = 3;

/// The device of each stream.
pub const STREAMS: [usize; 4] = [0, 0, 0, 1];
/// The device of each buffer, or `None` for pinned memory.
pub const BUFFERS: [Option<usize>; 5] = [Some(0), Some(0), Some(0), None, Some(1)];
pub const PINNED: usize = 3;

/// What a buffer holds after [`Action::Reallocate`], or a view after [`Work::Write`].
pub fn make_ramp(len: usize, salt: u32) -> Vec<f32> {
    (0..len as u32).map(|index| ((salt + 7 * index) % MODULUS) as f32).collect()
}

/// The salt of a buffer's contents when a program starts.
pub fn get_initial_salt(buffer: usize) -> u32 {
    200 * buffer as u32
}

pub struct Program(pub Vec<Step>);

#[derive(Clone, Debug)]
pub struct Step {
    pub action: Action,
    pub on_new_thread: bool,
}

#[derive(Clone, Copy)]
pub struct View {
    pub buffer: usize,
    pub start: usize,
    pub len: usize,
}

/// `to = (to + weight * from + salt) % MODULUS`, element by element from the first.
#[derive(Clone, Copy)]
pub struct Mix {
    pub from: View,
    pub to: View,
    pub weight: u32,
    pub salt: u32,
    pub delay_micros: u32,
}

/// What can be submitted to a stream, or recorded.
#[derive(Clone, Copy)]
pub enum Work {
    Fill(View, u32),
    Write(View, u32),
    Copy {
        from: View,
        to: View,
    },
    /// A copy through an indirect route.
    CopyThrough {
        route: Route,
        from: View,
        to: View,
    },
    /// The generator's next [`LEN`] bytes, as far as they fit.
    Random(View),
    Mix(Mix),
    /// A callback that adds to a view of pinned memory.
    Callback(View, u32),
    /// `c = (a * b + c) % MODULUS`: a GEMM, and then a kernel.
    Gemm {
        a: View,
        b: View,
        c: View,
    },
}

#[derive(Clone, Copy, Debug)]
pub enum Route {
    /// A buffer that is dropped at once.
    Temporary,
    /// A kernel writes its module's variable, and a copy reads that.
    Variable,
    /// A repeatable foreign call, which knows the memory by its address.
    ForeignCall,
    /// A sum over one rank.
    AllReduce,
}

#[derive(Clone)]
pub enum Action {
    Submit {
        stream: usize,
        work: Work,
    },
    /// Copies a view aside, to be checked at the end. The host does not wait.
    Snapshot {
        stream: usize,
        view: View,
    },
    Download {
        stream: usize,
        view: View,
    },
    /// The host adds to a view of pinned memory, through a guard.
    HostAdd(View, u32),
    /// Drops a buffer, whatever is in flight, and uploads a new one with `extra_len` more elements.
    Reallocate {
        stream: usize,
        buffer: usize,
        extra_len: usize,
        salt: u32,
    },
    Wait {
        stream: usize,
        other: usize,
    },
    Synchronize {
        stream: usize,
    },
    ReplaceStream {
        stream: usize,
    },
    Trim,
    /// Each runs concurrently on its own thread. Their `weight` is zero, so they commute.
    Concurrent(Vec<(usize, Mix)>),
    /// Replaces a graph with a recording of work on its branches.
    Capture {
        stream: usize,
        graph: usize,
        nodes: Vec<(usize, Work)>,
    },
    Replay {
        stream: usize,
        graph: usize,
    },
    /// Replaces a node, which is a [`Mix`].
    Update {
        graph: usize,
        node: usize,
        mix: Mix,
    },
}

impl View {
    pub fn range(self) -> Range<usize> {
        self.start..self.start + self.len
    }

    pub fn overlaps(self, other: Self) -> bool {
        let range = self.range();
        let other_range = other.range();
        self.buffer == other.buffer
            && range.start < other_range.end
            && other_range.start < range.end
    }
}

impl Mix {
    /// Adds `salt` to a view.
    pub fn add(to: View, salt: u32) -> Self {
        Self { from: to, to, weight: 0, salt, delay_micros: 0 }
    }
}

pub fn get_buffer_name(buffer: usize) -> &'static str {
    ["x", "y", "z", "pinned", "remote"][buffer]
}

impl Debug for View {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{:?}]", get_buffer_name(self.buffer), self.range())
    }
}

impl Debug for Mix {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "kernel {:?} += ", self.to)?;
        if self.weight > 0 {
            write!(f, "{} * {:?} + ", self.weight, self.from)?;
        }
        match self.delay_micros {
            0 => write!(f, "{}", self.salt),
            micros => write!(f, "{}, after {micros} µs", self.salt),
        }
    }
}

impl Debug for Work {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fill(view, value) => write!(f, "fill {view:?} with {value}"),
            Self::Write(view, salt) => write!(f, "write {view:?} = {salt}, {}, ...", salt + 7),
            Self::Copy { from, to } => write!(f, "copy {from:?} to {to:?}"),
            Self::CopyThrough { route, from, to } => {
                write!(f, "copy {from:?} to {to:?} by {route:?}")
            }
            Self::Random(view) => write!(f, "fill {view:?} with random bytes"),
            Self::Mix(mix) => mix.fmt(f),
            Self::Callback(view, amount) => write!(f, "callback {view:?} += {amount}"),
            Self::Gemm { a, b, c } => write!(f, "gemm {c:?} += {a:?} * {b:?}"),
        }
    }
}

impl Debug for Action {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let block = |f: &mut Formatter<'_>, lines: Vec<String>| {
            write!(
                f,
                " {{{}\n  }}",
                lines.iter().flat_map(|line| ["\n    ", line]).collect::<String>()
            )
        };
        match self {
            Self::Submit { stream, work } => write!(f, "stream {stream}: {work:?}"),
            Self::Snapshot { stream, view } => write!(f, "stream {stream}: snapshot {view:?}"),
            Self::Download { stream, view } => write!(f, "stream {stream}: download {view:?}"),
            Self::HostAdd(view, amount) => write!(f, "host: {view:?} += {amount}"),
            Self::Reallocate { stream, buffer, extra_len, salt } => {
                let name = get_buffer_name(*buffer);
                let len = LEN + extra_len;
                write!(
                    f,
                    "stream {stream}: drop {name}; {name} = upload {len} elements from {salt}"
                )
            }
            Self::Wait { stream, other } => write!(f, "stream {stream}: wait for stream {other}"),
            Self::Synchronize { stream } => write!(f, "stream {stream}: synchronize"),
            Self::ReplaceStream { stream } => write!(f, "stream {stream}: drop, and recreate"),
            Self::Trim => f.write_str("host: trim the pool"),
            Self::Concurrent(mixes) => {
                f.write_str("threads, all at once:")?;
                block(
                    f,
                    mixes.iter().map(|(index, mix)| format!("stream {index}: {mix:?}")).collect(),
                )
            }
            Self::Capture { stream, graph, nodes } => {
                write!(f, "stream {stream}: capture graph {graph}")?;
                block(
                    f,
                    nodes.iter().map(|(index, work)| format!("branch {index}: {work:?}")).collect(),
                )
            }
            Self::Replay { stream, graph } => write!(f, "stream {stream}: replay graph {graph}"),
            Self::Update { graph, node, mix } => {
                write!(f, "host: set node {node} of graph {graph} to {mix:?}")
            }
        }
    }
}

impl Debug for Program {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for step in &self.0 {
            let thread = if step.on_new_thread { "(from a new thread) " } else { "" };
            writeln!(f, "  {thread}{:?}", step.action)?;
        }
        write!(f, "  (numbers are modulo {MODULUS})")
    }
}
