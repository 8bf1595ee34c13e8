//! `ldmatrix`, `stmatrix` and `movmatrix`.

use super::{
    IS_WARP_ACTIVE, THREAD_COUNT, WARP_SIZE, format_operands, format_placeholders,
    format_warp_condition, require_compute_capability,
};
use crate::cases::prelude::*;

pub fn register(group: &mut Group<'_>) {
    add!(group.once: ldmatrix_and_movmatrix, stmatrix);
}

/// The 16-bit elements of a row in shared memory, and of a thread's four registers.
const ROW_LENGTH: usize = 8;

/// Thread `i` supplies the address of row `i * ROW_STRIDE % THREAD_COUNT`, which is a permutation.
const ROW_STRIDE: usize = 37;

/// The elements of every thread's registers `r`, and of every row of shared memory.
#[derive(Clone)]
struct State {
    registers: Vec<u16>,
    rows: Vec<u16>,
}

/// Takes the state before an instruction, the state to update, and the index of a warp.
type Effect = dyn Fn(&State, &mut State, usize);

/// An asm statement, and its effect.
struct Move {
    statement: String,
    apply: Box<Effect>,
}

/// The index in [`State::registers`] of an element of a matrix.
fn find_register_element(warp: usize, matrix: usize, row: usize, column: usize) -> usize {
    (warp * WARP_SIZE + 4 * row + column / 2) * ROW_LENGTH + 2 * matrix + column % 2
}

/// The same in [`State::rows`].
fn find_row_element(warp: usize, matrix: usize, row: usize, column: usize) -> usize {
    (warp * WARP_SIZE + 8 * matrix + row) * ROW_STRIDE % THREAD_COUNT * ROW_LENGTH + column
}

fn list_positions() -> impl Iterator<Item = (usize, usize)> {
    (0..64).map(|index| (index / 8, index % 8))
}

/// The effect of a load or a store. `pairs` has the index of each matrix and of its register.
fn create_transfer(
    statement: String,
    pairs: Vec<(usize, usize)>,
    is_transposed: bool,
    is_store: bool,
) -> Move {
    let apply = move |before: &State, after: &mut State, warp: usize| {
        for &(matrix, register) in &pairs {
            for (row, column) in list_positions() {
                let in_rows = find_row_element(warp, matrix, row, column);
                let (row, column) = if is_transposed { (column, row) } else { (row, column) };
                let in_registers = find_register_element(warp, register, row, column);
                if is_store {
                    after.rows[in_rows] = before.registers[in_registers];
                } else {
                    after.registers[in_registers] = before.rows[in_rows];
                }
            }
        }
    };
    Move { statement, apply: Box::new(apply) }
}

/// Every count, transposition and state space of `ldmatrix` or `stmatrix`.
fn list_transfers(is_store: bool) -> Vec<Move> {
    let mut moves = Vec::new();
    for count in [1, 2, 4] {
        for transposition in ["", ".trans"] {
            for (space, address) in [(".shared", r#""r"(shared_address)"#), ("", r#""l"(row)"#)] {
                let modifiers = format!("sync.aligned.m8n8.x{count}{transposition}{space}.b16");
                let vector = format_placeholders(0, count);
                let statement = if is_store {
                    let inputs = format_operands("r", "r", count);
                    format!(
                        r#""stmatrix.{modifiers} [%{count}], {vector};" :: {inputs}, {address}"#
                    )
                } else {
                    let outputs = format_operands("=r", "r", count);
                    format!(
                        r#""ldmatrix.{modifiers} {vector}, [%{count}];" : {outputs} : {address}"#
                    )
                };
                let pairs = (0..count).map(|index| (index, index)).collect();
                moves.push(create_transfer(statement, pairs, !transposition.is_empty(), is_store));
            }
        }
    }
    moves
}

fn ldmatrix_and_movmatrix(cx: &Context) -> Outcome {
    require_compute_capability(cx, 75)?;
    let mut moves = list_transfers(false);
    let with_sinks = r#""ldmatrix.sync.aligned.trans.m8n8.x4.shared::cta.b16 {_, %0, _, %1}, [%2 + 32];"
        : "=r"(r[0]), "=r"(r[1]) : "r"(shared_address - 32)"#;
    moves.push(create_transfer(with_sinks.into(), vec![(1, 0), (3, 1)], true, false));
    moves.push(Move {
        statement: r#""movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(r[0]) : "r"(r[1])"#
            .into(),
        apply: Box::new(|before, after, warp| {
            for (row, column) in list_positions() {
                after.registers[find_register_element(warp, 0, row, column)] =
                    before.registers[find_register_element(warp, 1, column, row)];
            }
        }),
    });
    check_moves(cx, &moves)
}

fn stmatrix(cx: &Context) -> Outcome {
    require_compute_capability(cx, 90)?;
    check_moves(cx, &list_transfers(true))
}

fn check_moves(cx: &Context, moves: &[Move]) -> Outcome {
    let condition = format_warp_condition();
    let kernels = moves.iter().enumerate().map(|(index, Move { statement, .. })| {
        format!(
            r#"extern "C" __global__ void move{index}(uint4* registers, uint4* rows) {{
                __shared__ uint4 shared_rows[{THREAD_COUNT}];
                uint4 words = registers[threadIdx.x];
                unsigned r[4] = {{words.x, words.y, words.z, words.w}};
                shared_rows[threadIdx.x] = rows[threadIdx.x];
                __syncthreads();
                uint4* row = shared_rows + threadIdx.x * {ROW_STRIDE} % {THREAD_COUNT};
                unsigned shared_address = __cvta_generic_to_shared(row);
                if ({condition}) asm volatile({statement} : "memory");
                __syncthreads();
                registers[threadIdx.x] = {{r[0], r[1], r[2], r[3]}};
                rows[threadIdx.x] = shared_rows[threadIdx.x];
            }}
            "#
        )
    });
    let module = cx.device.compile(String::from_iter(kernels))?;

    let element_count = (THREAD_COUNT * ROW_LENGTH) as u16;
    let before = State {
        registers: (0..element_count).map(|index| 0x8000 | index).collect(),
        rows: (0..element_count).map(|index| 0xc000 | index).collect(),
    };
    for (index, Move { statement, apply }) in moves.iter().enumerate() {
        let kernel = module.kernel(&format!("move{index}"))?;
        let registers = cx.stream.upload(&before.registers)?;
        let rows = cx.stream.upload(&before.rows)?;
        let grid = Grid::linear(1, THREAD_COUNT as u32);
        // SAFETY: each thread accesses its own 16 bytes of both buffers.
        unsafe { cx.stream.launch(&kernel, grid, (registers.write(), rows.write())) }?;

        let mut expected = before.clone();
        for warp in (0..IS_WARP_ACTIVE.len()).filter(|&warp| IS_WARP_ACTIVE[warp]) {
            apply(&before, &mut expected, warp);
        }
        for (buffer, expected) in [(&registers, &expected.registers), (&rows, &expected.rows)] {
            cx.assert_buffer_eq(buffer, expected)
                .map_err(|stop| Stop::failed(format!("asm({statement}): {stop:?}")))?;
        }
    }
    Ok(())
}
