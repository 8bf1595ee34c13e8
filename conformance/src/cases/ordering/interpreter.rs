//! The reference semantics of a program: its operations run sequentially, on vectors.

use super::program::*;

/// The allocation index that each buffer is bound to.
type Bindings = [usize; BUFFERS.len()];

pub struct Interpreter<'a> {
    /// The generator's remaining bytes.
    random: &'a [u8],
    allocations: Vec<Vec<f32>>,
    bindings: Bindings,
    /// A node keeps the allocations that it was recorded with.
    graphs: [Vec<(Work, Bindings)>; GRAPHS],
    expected: Expected,
}

#[derive(Default)]
pub struct Expected {
    /// Each snapshot and download, and then each buffer, with a description.
    pub observations: Vec<(String, Vec<f32>)>,
    /// A replay counts as its nodes.
    pub operations: u64,
}

fn reduce_modulo(value: f32) -> f32 {
    value % MODULUS as f32
}

impl<'a> Interpreter<'a> {
    pub fn new(random: &'a [u8]) -> Self {
        Self {
            random,
            allocations: (0..BUFFERS.len())
                .map(|buffer| make_ramp(LEN, get_initial_salt(buffer)))
                .collect(),
            bindings: std::array::from_fn(|buffer| buffer),
            graphs: Default::default(),
            expected: Expected::default(),
        }
    }

    pub fn run(&mut self, action: &Action) {
        let bindings = self.bindings;
        let operations = match action {
            Action::Submit { work, .. } => vec![(*work, bindings)],
            Action::HostAdd(view, amount) => vec![(Work::Callback(*view, *amount), bindings)],
            Action::Concurrent(mixes) => {
                mixes.iter().map(|entry| (Work::Mix(entry.1), bindings)).collect()
            }
            Action::Replay { graph, .. } => self.graphs[*graph].clone(),
            _ => Vec::new(),
        };
        self.expected.operations += operations.len().max(1) as u64;
        operations.into_iter().for_each(|(work, bindings)| self.execute(work, bindings));
        match action {
            Action::Snapshot { view, .. } | Action::Download { view, .. } => {
                let values = self.get_slice_mut(*view, bindings).to_vec();
                self.expected.observations.push((format!("`{action:?}`"), values));
            }
            Action::Reallocate { buffer, salt, .. } => {
                self.bindings[*buffer] = self.allocations.len();
                self.allocations.push(make_ramp(LEN, *salt));
            }
            Action::Capture { graph, nodes, .. } => {
                self.graphs[*graph] = nodes.iter().map(|(_, work)| (*work, bindings)).collect();
            }
            Action::Update { graph, node, mix } => {
                self.graphs[*graph][*node] = (Work::Mix(*mix), bindings);
            }
            _ => {}
        }
    }

    pub fn finish(mut self) -> Expected {
        for (buffer, allocation) in self.bindings.into_iter().enumerate() {
            let description = format!("{} at the end", get_buffer_name(buffer));
            self.expected.observations.push((description, self.allocations[allocation].clone()));
        }
        self.expected
    }

    fn get_slice_mut(&mut self, view: View, bindings: Bindings) -> &mut [f32] {
        &mut self.allocations[bindings[view.buffer]][view.range()]
    }

    fn execute(&mut self, work: Work, bindings: Bindings) {
        match work {
            Work::Fill(view, value) => self.get_slice_mut(view, bindings).fill(value as f32),
            Work::Write(view, salt) => {
                self.get_slice_mut(view, bindings).copy_from_slice(&make_ramp(view.len, salt))
            }
            Work::Copy { from, to } | Work::CopyThrough { from, to, .. } => {
                let values = self.get_slice_mut(from, bindings).to_vec();
                self.get_slice_mut(to, bindings).copy_from_slice(&values);
            }
            Work::Mix(Mix { from, to, weight, salt, .. }) => {
                for index in 0..to.len {
                    let added =
                        weight as f32 * self.get_slice_mut(from, bindings)[index] + salt as f32;
                    let element = &mut self.get_slice_mut(to, bindings)[index];
                    *element = reduce_modulo(*element + added);
                }
            }
            Work::Random(view) => {
                let bytes = self.random.split_off(..LEN).expect("there are bytes for every node");
                self.get_slice_mut(view, bindings)
                    .iter_mut()
                    .zip(bytes)
                    .for_each(|(to, from)| *to = f32::from(*from));
            }
            Work::Callback(view, amount) => {
                self.execute(Work::Mix(Mix::add(view, amount)), bindings)
            }
            Work::Gemm { a, b, c } => {
                let [a, b] = [a, b].map(|view| self.get_slice_mut(view, bindings).to_vec());
                for (index, element) in self.get_slice_mut(c, bindings).iter_mut().enumerate() {
                    let compute_term = |k| a[index / SIDE * SIDE + k] * b[k * SIDE + index % SIDE];
                    *element = reduce_modulo(*element + (0..SIDE).map(compute_term).sum::<f32>());
                }
            }
        }
    }
}
