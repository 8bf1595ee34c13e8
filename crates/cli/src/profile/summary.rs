//! Adding up a trace's events. All times are in microseconds.

use std::collections::BTreeMap;

use serde::Serialize;

use super::read::Event;

#[derive(Serialize)]
pub struct Summary {
    version: u32,
    pub devices: Vec<DeviceTime>,
    pub kernels: Vec<Row<Kernel>>,
    pub call_sites: Vec<Row<CallSite>>,
    pub copies: Vec<Row<Named>>,
    pub waits: Vec<Row<Wait>>,
    pub host_blocked: Vec<Row<Blocked>>,
    /// Compiling, planning and the like.
    pub host_setup: Vec<Row<Named>>,
    /// Whether some times are scaled up, for untimed operations or for the replays of a graph.
    pub estimated: bool,
    /// Operations that had not completed when the trace ended.
    pub unfinished: u64,
    /// Operations that are counted in their rows, with the mean time of the row's timed ones.
    pub untimed: u64,
    /// Why operations are missing, if any are.
    pub incomplete: Vec<String>,
}

/// From the start of a device's first operation to the end of its last.
#[derive(Serialize)]
pub struct DeviceTime {
    pub name: String,
    pub busy_us: f64,
    pub idle_us: f64,
}

#[derive(Serialize)]
pub struct Row<K> {
    #[serde(flatten)]
    pub key: K,
    #[serde(flatten)]
    pub sum: Sum,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Sum {
    pub calls: u64,
    pub time_us: f64,
    pub bytes: u64,
    #[serde(skip)]
    untimed: u64,
}

macro_rules! keys {
    ($($name:ident { $($field:ident: $type:ty),+ })+) => {$(
        #[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
        pub struct $name { $(pub $field: $type),+ }
    )+};
}

keys! {
    Named { name: String }
    Kernel { name: String, ran_by: Option<String> }
    CallSite { site: String }
    Wait { why: String, buffer: Option<String>, after: String, before: String }
    Blocked { why: String, site: String }
    Operation { is_copy: bool, kernel: Kernel, site: String }
}

/// The host's calls that a program makes once, rather than in each step.
const SETUP_CALLS: [&str; 9] = [
    "open device",
    "compile",
    "load a module",
    "create a library handle",
    "plan",
    "tune",
    "warm up a library call",
    "instantiate a graph",
    "allocate from the driver",
];

#[derive(Default)]
struct Graph {
    replays: u64,
    /// The native replays, which have no per-node events.
    native: BTreeMap<Operation, Sum>,
    nodes: BTreeMap<Operation, Sum>,
}

#[derive(Default)]
pub struct Totals {
    names: BTreeMap<u64, String>,
    /// By process: when each operation ran.
    busy: BTreeMap<u64, Vec<[f64; 2]>>,
    /// Operations outside graphs are the nodes of `None`.
    graphs: BTreeMap<Option<String>, Graph>,
    waits: BTreeMap<Wait, Sum>,
    blocked: BTreeMap<Blocked, Sum>,
    setup: BTreeMap<Named, Sum>,
    unfinished: u64,
    untimed: u64,
    incomplete: Vec<String>,
}

fn accumulate<K: Ord>(table: &mut BTreeMap<K, Sum>, key: K, increment: Sum) {
    let sum = table.entry(key).or_default();
    sum.calls = sum.calls.saturating_add(increment.calls);
    sum.bytes = sum.bytes.saturating_add(increment.bytes);
    sum.time_us += increment.time_us;
    sum.untimed = sum.untimed.saturating_add(increment.untimed);
}

fn into_sorted_rows<K>(table: BTreeMap<K, Sum>) -> Vec<Row<K>> {
    let mut rows: Vec<_> = table.into_iter().map(|(key, sum)| Row { key, sum }).collect();
    rows.sort_by(|a, b| b.sum.time_us.total_cmp(&a.sum.time_us));
    rows
}

impl Graph {
    /// Distributes the time of the native replays among the nodes, in proportion to their measured
    /// times.
    fn into_operations(mut self) -> BTreeMap<Operation, Sum> {
        for sum in self.native.values_mut().chain(self.nodes.values_mut()) {
            let timed = sum.calls - std::mem::take(&mut sum.untimed);
            sum.time_us *= sum.calls as f64 / timed.max(1) as f64;
        }
        let time = |table: &BTreeMap<_, Sum>| table.values().map(|sum| sum.time_us).sum::<f64>();
        let native: u64 = self.native.values().map(|sum| sum.calls).sum();
        let mut nodes = self.nodes;
        let per_node_replays = self.replays.saturating_sub(native);
        if native == 0 {
            return nodes;
        } else if per_node_replays == 0 || time(&nodes) <= 0.0 {
            return self.native;
        }
        let time_factor = 1.0 + time(&self.native) / time(&nodes);
        let count_factor = self.replays as f64 / per_node_replays as f64;
        for sum in nodes.values_mut() {
            let [calls, bytes] =
                [sum.calls, sum.bytes].map(|count| (count as f64 * count_factor).round() as u64);
            *sum = Sum { calls, bytes, time_us: sum.time_us * time_factor, untimed: 0 };
        }
        nodes
    }
}

impl DeviceTime {
    fn new(name: String, mut slices: Vec<[f64; 2]>) -> Self {
        slices.sort_unstable_by(|a, b| a[0].total_cmp(&b[0]));
        let mut busy_us = 0.0;
        let mut idle_us = 0.0;
        let mut busy_until = slices[0][0];
        for [start, end] in slices {
            idle_us += (start - busy_until).max(0.0);
            busy_us += (end - busy_until.max(start)).max(0.0);
            busy_until = busy_until.max(end);
        }
        Self { name, busy_us, idle_us }
    }
}

impl Totals {
    pub fn add(&mut self, Event { ph, cat, name, pid, ts, dur, args }: Event) {
        let is_untimed = (&*ph, &*cat) == ("i", "untimed");
        let (ph, cat) = if is_untimed { ("X", &*args.category) } else { (&*ph, &*cat) };
        let bytes = args.bytes.as_u64().unwrap_or(0);
        let sample = Sum { calls: 1, time_us: dur, bytes, untimed: is_untimed.into() };
        self.untimed += sample.untimed;
        match (ph, cat) {
            ("M", _) if name == "trace_incomplete" => self.incomplete.push(args.name),
            ("M", _) if name == "process_name" => _ = self.names.insert(pid, args.name),
            ("X", "call") if name == "replay" => {
                self.graphs.entry(args.graph).or_default().replays += 1
            }
            ("X", "call") if SETUP_CALLS.contains(&&*name) => {
                accumulate(&mut self.setup, Named { name }, sample)
            }
            ("X", "blocked") => {
                accumulate(&mut self.blocked, Blocked { why: args.why, site: args.site }, sample)
            }
            ("X", "wait") => {
                let why = args.why;
                let buffer = args.buffer;
                let after = args.after;
                let before = args.before;
                accumulate(&mut self.waits, Wait { why, buffer, after, before }, sample);
            }
            ("X", "unfinished") => self.unfinished += 1,
            (
                "X",
                "kernel" | "library" | "copy" | "fill" | "graph" | "collective" | "foreign"
                | "callback",
            ) => {
                // A callback runs on the host.
                if cat != "callback" && !is_untimed {
                    self.busy.entry(pid).or_default().push([ts, ts + dur]);
                }
                let graph = self.graphs.entry(args.graph).or_default();
                let table = if cat == "graph" { &mut graph.native } else { &mut graph.nodes };
                let kernel = Kernel { name, ran_by: args.ran_by };
                accumulate(
                    table,
                    Operation { is_copy: cat == "copy", kernel, site: args.site },
                    sample,
                );
            }
            _ => {}
        }
    }

    pub fn into_summary(self) -> Summary {
        let estimated = self.untimed > 0
            || self
                .graphs
                .values()
                .any(|graph| !graph.native.is_empty() && !graph.nodes.is_empty());
        let (mut kernels, mut sites, mut copies) = Default::default();
        for (Operation { is_copy, kernel, site }, sum) in
            self.graphs.into_values().flat_map(Graph::into_operations)
        {
            accumulate(&mut sites, CallSite { site }, sum);
            match is_copy {
                true => accumulate(&mut copies, Named { name: kernel.name }, sum),
                false => accumulate(&mut kernels, kernel, sum),
            }
        }
        // Several processes may have used one device.
        let mut busy = BTreeMap::<_, Vec<_>>::new();
        for (pid, slices) in self.busy {
            busy.entry(self.names.get(&pid).cloned().unwrap_or_default())
                .or_default()
                .extend(slices);
        }
        Summary {
            version: crate::JSON_VERSION,
            devices: busy.into_iter().map(|(name, slices)| DeviceTime::new(name, slices)).collect(),
            kernels: into_sorted_rows(kernels),
            call_sites: into_sorted_rows(sites),
            copies: into_sorted_rows(copies),
            waits: into_sorted_rows(self.waits),
            host_blocked: into_sorted_rows(self.blocked),
            host_setup: into_sorted_rows(self.setup),
            estimated,
            unfinished: self.unfinished,
            untimed: self.untimed,
            incomplete: self.incomplete,
        }
    }
}
