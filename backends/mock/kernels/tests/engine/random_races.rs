//! Random programs, whose races a plain search over all pairs of accesses also finds.

use corral_core::Grid;
use corral_mock_kernels::FaultKind;

use crate::support::{SCHEDULES, call, load};

/// Each step is a thread, an action, an offset and a width. Each store has a value of its own.
const SOURCE: &str = r#"
template <class T> __device__ void act(T* at, int action, int step, int* sum) {
  if (action == 0) *sum += *at;
  if (action == 1) *at = T(0x01010101u * (step + 1));
}
extern "C" __global__ void interpret(const int* steps, int count, char* x, int* sums) {
  int self = blockIdx.x * blockDim.x + threadIdx.x, sum = 0;
  for (int step = 0; step < count; ++step) {
    const int *now = steps + 4 * step, action = now[1];
    if (action == 3) __syncthreads();
    if (action == 4) __syncwarp();
    if (now[0] != self) continue;
    if (action == 2) atomicAdd((int*)(x + now[2]), 1);
    else if (now[3] == 1) act(x + now[2], action, step, &sum);
    else if (now[3] == 2) act((short*)(x + now[2]), action, step, &sum);
    else act((int*)(x + now[2]), action, step, &sum);
  }
  sums[self] = sum;
}"#;

const LOAD: i32 = 0;
const STORE: i32 = 1;
const ATOMIC: i32 = 2;
const BARRIER: i32 = 3;
const WAVE_BARRIER: i32 = 4;
const THREADS: i32 = 96;

fn races(steps: &[[i32; 4]], first: usize, second: usize) -> bool {
    let ([a, action, start, len], [b, other_action, other_start, other_len]) =
        (steps[first], steps[second]);
    let between = |wanted| steps[first..second].iter().any(|step| step[1] == wanted);
    let is_ordered = a == b
        || a / THREADS == b / THREADS && between(BARRIER)
        || a / 32 == b / 32 && between(WAVE_BARRIER);
    let conflict =
        action.max(other_action) < BARRIER && (action != other_action || action == STORE);
    conflict && !is_ordered && start < other_start + other_len && other_start < start + len
}

#[test]
fn the_verdict_is_the_same_on_every_schedule() {
    let (module, mut random) = (load(32, SOURCE), fastrand::Rng::with_seed(3));
    let mut racy = 0;
    for _ in 0..1000 {
        let threads = &[0, 1, 2, 32, 33, 64, 96, 97, 128, 192][..random.usize(2..=10)];
        let step = |random: &mut fastrand::Rng| {
            let actions =
                [LOAD, LOAD, LOAD, LOAD, STORE, ATOMIC, BARRIER, WAVE_BARRIER, WAVE_BARRIER];
            let action = actions[random.usize(..actions.len())];
            let len = if action == ATOMIC { 4 } else { 1 << random.i32(0..3) };
            [threads[random.usize(..threads.len())], action, random.i32(0..8) / len * len, len]
        };
        let steps: Vec<_> = (0..random.usize(4..16)).map(|_| step(&mut random)).collect();
        let expected =
            (0..steps.len()).any(|second| (0..second).any(|first| races(&steps, first, second)));
        racy += usize::from(expected);
        for schedule in SCHEDULES {
            let (mut x, mut sums) = ([0; 2], [0; 3 * THREADS as usize]);
            let launch =
                call(&module, "interpret", Grid::linear(3, THREADS as u32)).schedule(schedule);
            let launch =
                launch.read(&steps).value(steps.len() as i32).write(&mut x).write(&mut sums);
            let verdict = launch.run().map_err(|fault| fault.kind);
            assert_eq!(
                verdict,
                if expected { Err(FaultKind::Race) } else { Ok(()) },
                "{schedule:?} {steps:?}"
            );
        }
    }
    assert!((300..700).contains(&racy), "{racy} of the programs race");
}
