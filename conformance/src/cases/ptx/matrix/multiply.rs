//! `mma.sync`, with the register layouts of the PTX manual.

use std::fmt::Write;

use corral_core::Kernel;
use proptest::prelude::any;

use super::element::Element;
use super::{
    IS_WARP_ACTIVE, THREAD_COUNT, WARP_SIZE, format_operands, format_placeholders,
    format_warp_condition, require_compute_capability,
};
use crate::cases::prelude::*;

pub fn register(group: &mut Group<'_>) {
    add!(group.once: mma_floats, mma_quad_pairs, mma_fp8, mma_f64, mma_integers);
}

fn mma_floats(cx: &Context) -> Outcome {
    require_compute_capability(cx, 80)?;
    let forms = "m16n8k8.row.col.f16.f16.f16.f16 m16n8k8.row.col.f32.f16.f16.f32
        m16n8k16.row.col.f16.f16.f16.f16 m16n8k16.row.col.f32.f16.f16.f32
        m16n8k8.row.col.f32.bf16.bf16.f32 m16n8k16.row.col.f32.bf16.bf16.f32
        m16n8k4.row.col.f32.tf32.tf32.f32 m16n8k8.row.col.f32.tf32.tf32.f32";
    check_forms(cx, forms)
}

fn mma_quad_pairs(cx: &Context) -> Outcome {
    require_compute_capability(cx, 70)?;
    let forms = "m8n8k4.row.col.f32.f16.f16.f32 m8n8k4.row.row.f16.f16.f16.f16
        m8n8k4.col.row.f32.f16.f16.f16 m8n8k4.col.col.f32.f16.f16.f32";
    check_forms(cx, forms)
}

fn mma_fp8(cx: &Context) -> Outcome {
    require_compute_capability(cx, 89)?;
    let forms = "m16n8k32.row.col.f32.e4m3.e4m3.f32 m16n8k32.row.col.f32.e4m3.e5m2.f32
        m16n8k32.row.col.f32.e5m2.e4m3.f32 m16n8k32.row.col.f32.e5m2.e5m2.f32
        m16n8k32.row.col.f16.e4m3.e4m3.f16 m16n8k16.row.col.f32.e5m2.e5m2.f32
        m16n8k16.row.col.f16.e4m3.e4m3.f16";
    check_forms(cx, forms)
}

fn mma_f64(cx: &Context) -> Outcome {
    require_compute_capability(cx, 90)?;
    let forms = "m8n8k4.row.col.f64.f64.f64.f64 m16n8k4.row.col.f64.f64.f64.f64
        m16n8k8.row.col.f64.f64.f64.f64.rn m16n8k16.row.col.f64.f64.f64.f64";
    check_forms(cx, forms)
}

fn mma_integers(cx: &Context) -> Outcome {
    require_compute_capability(cx, 80)?;
    let forms = "m8n8k16.row.col.s32.s8.s8.s32 m8n8k16.row.col.satfinite.s32.u8.s8.s32
        m16n8k16.row.col.s32.s8.s8.s32 m16n8k16.row.col.s32.u8.u8.s32
        m16n8k32.row.col.s32.s8.s8.s32 m16n8k32.row.col.s32.s8.u8.s32
        m16n8k32.row.col.satfinite.s32.u8.u8.s32 m16n8k32.row.col.s32.s8.s8.s32.satfinite
        m8n8k32.row.col.s32.s4.u4.s32 m16n8k32.row.col.satfinite.s32.u4.s4.s32
        m16n8k64.row.col.s32.s4.s4.s32 m8n8k128.row.col.s32.b1.b1.s32.xor.popc
        m16n8k128.row.col.s32.b1.b1.s32.and.popc m16n8k256.row.col.s32.b1.b1.s32.and.popc";
    check_forms(cx, forms)
}

/// Checks each of the whitespace-separated `forms`, which are the modifiers after `mma.sync.aligned`.
fn check_forms(cx: &Context, forms: &'static str) -> Outcome {
    let forms = Vec::from_iter(forms.split_whitespace().map(Form::parse));
    let kernels = forms.iter().enumerate().map(|(index, form)| form.format_kernel(index));
    let module = cx.device.compile(String::from_iter(kernels))?;
    cx.for_all(Effort { quick: 1, soak: 50 }, any::<u32>(), |&seed| {
        for (index, form) in forms.iter().enumerate() {
            let kernel = module.kernel(&format!("multiply{index}"))?;
            for inputs in [Inputs::Exact, Inputs::Extreme] {
                check_form(cx, &kernel, form, inputs, seed.wrapping_add(index as u32))?;
            }
        }
        Ok(())
    })
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Matrix {
    D,
    A,
    B,
    C,
}

/// In the order of the instruction's types and operands.
const MATRICES: [Matrix; 4] = [Matrix::D, Matrix::A, Matrix::B, Matrix::C];

/// The 64-bit slots that each thread has in memory for the registers of one matrix.
const SLOT_COUNT: usize = 8;

const F16_MIN_NORMAL: f64 = 1.0 / (1 << 14) as f64;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Inputs {
    /// Dense matrices whose products and sums need no rounding.
    Exact,
    /// Floating-point: any codes, with few nonzero elements in A so that no product hides another.
    /// Integers: C is near the limits of `s32`.
    Extreme,
}

struct Form {
    name: &'static str,
    modifiers: Vec<&'static str>,
    m: usize,
    k: usize,
    elements: Vec<Element>,
}

impl Form {
    fn parse(name: &'static str) -> Self {
        let modifiers = Vec::from_iter(name.split('.'));
        let (m, k) = modifiers[0][1..].split_once("n8k").expect("the shape comes first");
        let types = modifiers[3..].iter().filter(|modifier| **modifier != "satfinite");
        let elements = types.take(4).map(|name| Element(name)).collect();
        let parse_extent = |extent: &str| extent.parse().expect("an extent is a number");
        Self { name, m: parse_extent(m), k: parse_extent(k), modifiers, elements }
    }

    fn get_element(&self, matrix: Matrix) -> Element {
        self.elements[matrix as usize]
    }

    /// The number of independent products that a warp computes.
    fn count_products(&self) -> usize {
        if self.k == 4 && self.get_element(Matrix::A).0 == "f16" { 4 } else { 1 }
    }

    /// The number of elements of `matrix` in each lane.
    fn count_elements(&self, matrix: Matrix) -> usize {
        let size = match matrix {
            Matrix::A => self.m * self.k,
            Matrix::B => self.k * 8,
            Matrix::C | Matrix::D => self.m * 8,
        };
        self.count_products() * size / WARP_SIZE
    }

    fn count_registers(&self, matrix: Matrix) -> usize {
        self.count_elements(matrix) / self.get_element(matrix).get_packing()
    }

    /// The product, row and column of element `index` of `lane`.
    fn locate(&self, matrix: Matrix, lane: usize, index: usize) -> [usize; 3] {
        if self.count_products() > 1 {
            return self.locate_in_quad_pair(matrix, lane, index);
        }
        let group = lane / 4;
        let position = lane % 4;
        let packing = self.get_element(matrix).get_packing();
        let register = index / packing;
        let along_k = |step: usize| (4 * step + position) * packing + index % packing;
        match matrix {
            Matrix::A if self.m == 8 => [0, group, along_k(register)],
            Matrix::A => [0, group + register % 2 * 8, along_k(register / 2)],
            Matrix::B => [0, along_k(register), group],
            Matrix::C | Matrix::D => [0, group + index / 2 * 8, 2 * position + index % 2],
        }
    }

    fn locate_in_quad_pair(&self, matrix: Matrix, lane: usize, index: usize) -> [usize; 3] {
        let product = lane / 4 % 4;
        let position = lane % 4;
        let offset = lane / 16 * 4;
        match matrix {
            Matrix::A if self.modifiers[1] == "row" => [product, offset + position, index],
            Matrix::A => [product, offset + index, position],
            Matrix::B if self.modifiers[2] == "row" => [product, position, offset + index],
            Matrix::B => [product, index, offset + position],
            _ if self.get_element(matrix).0 == "f16" => [product, offset + position, index],
            _ => [product, offset + (lane & 1) + (index & 2), (index & 5) + (lane & 2)],
        }
    }

    /// A kernel that loads all four matrices, multiplies in the active warps, and stores D.
    fn format_kernel(&self, kernel_index: usize) -> String {
        let mut loads = String::new();
        let mut vectors = Vec::new();
        let mut operands = Vec::new();
        let mut placeholder_count = 0;
        for matrix in MATRICES {
            let count = self.count_registers(matrix);
            let (register_type, constraint) = self.get_element(matrix).get_register_type();
            let first_slot = matrix as usize * SLOT_COUNT;
            _ = writeln!(
                loads,
                "{register_type} {matrix:?}[{count}];
                for (int i = 0; i < {count}; ++i) {matrix:?}[i] = *({register_type}*)(slots + {first_slot} + i);"
            );
            let access = if matrix == Matrix::D { "=" } else { "" };
            let array = format!("{matrix:?}");
            operands.push(format_operands(&format!("{access}{constraint}"), &array, count));
            vectors.push(format_placeholders(placeholder_count, count));
            placeholder_count += count;
        }
        format!(
            r#"extern "C" __global__ void multiply{kernel_index}(unsigned long long* slots) {{
                slots += threadIdx.x * 4 * {SLOT_COUNT};
                {loads}
                if ({condition}) asm volatile("mma.sync.aligned.{name} {vectors};" : {outputs} : {inputs});
                for (int i = 0; i < {count}; ++i) *({register_type}*)(slots + i) = D[i];
            }}
            "#,
            condition = format_warp_condition(),
            name = self.name,
            vectors = vectors.join(", "),
            outputs = operands[0],
            inputs = operands[1..].join(", "),
            count = self.count_registers(Matrix::D),
            register_type = self.get_element(Matrix::D).get_register_type().0,
        )
    }

    /// The slot of element `index` of `thread`, and the element's first bit in it.
    fn find_slot(&self, matrix: Matrix, thread: usize, index: usize) -> (usize, usize) {
        let element = self.get_element(matrix);
        let slot = (4 * thread + matrix as usize) * SLOT_COUNT + index / element.get_packing();
        (slot, index % element.get_packing() * element.get_bit_width())
    }

    fn read_code(&self, slots: &[u64], matrix: Matrix, thread: usize, index: usize) -> u64 {
        let (slot, shift) = self.find_slot(matrix, thread, index);
        self.get_element(matrix).truncate(slots[slot] >> shift)
    }

    /// The values of one warp's `matrix`, by product, row and column.
    fn unpack(&self, slots: &[u64], matrix: Matrix, warp: usize) -> Vec<Vec<Vec<f64>>> {
        let row_count = if matrix == Matrix::B { self.k } else { self.m };
        let column_count = if matrix == Matrix::A { self.k } else { 8 };
        let mut values = vec![vec![vec![0.0; column_count]; row_count]; self.count_products()];
        for lane in 0..WARP_SIZE {
            for index in 0..self.count_elements(matrix) {
                let [product, row, column] = self.locate(matrix, lane, index);
                let code = self.read_code(slots, matrix, warp * WARP_SIZE + lane, index);
                values[product][row][column] = self.get_element(matrix).decode(code);
            }
        }
        values
    }

    fn draw_code(&self, matrix: Matrix, inputs: Inputs, random: u64) -> u64 {
        let element = self.get_element(matrix);
        let is_sparse_zero = !(random >> 40).is_multiple_of(self.k as u64);
        match (inputs, matrix) {
            (Inputs::Exact, _) => element.draw_exact(random),
            (_, Matrix::C) if element.is_integer() => (1 << 31) - 128 + random % 256,
            (_, Matrix::A | Matrix::C) if !element.is_integer() && is_sparse_zero => 0,
            _ => element.draw_any(random),
        }
    }

    /// Whether `actual` is right for `addend` plus the products of `factors`.
    fn is_result(&self, actual: f64, factors: &[(f64, f64)], addend: f64) -> bool {
        let a_element = self.get_element(Matrix::A);
        let d_element = self.get_element(Matrix::D);
        let is_xor = self.modifiers.contains(&"xor");
        let products = factors.iter().map(|(a, b)| if is_xor { f64::from(a != b) } else { a * b });
        let expected = products.sum::<f64>() + addend;
        if self.modifiers.contains(&"satfinite") {
            return actual == f64::from(expected as i32);
        } else if d_element.is_integer() {
            return actual == f64::from(expected as i64 as i32);
        } else if !expected.is_finite() {
            return actual == expected || actual.is_nan() && expected.is_nan();
        }
        // PTX specifies neither the order nor the rounding of the additions.
        let (relative, absolute) = match (d_element.0, a_element.get_bit_width()) {
            ("f64", _) => (1e-14, 0.0),
            ("f16", _) => (2e-3, 2e-7),
            (_, 8) => (2e-4, 0.0),
            _ => (4e-6, 0.0),
        };
        // Matrix cores align products by their exponents, and RDNA 3's count a zero's exponent too.
        let floor =
            if matches!(a_element.0, "f16" | "e4m3" | "e5m2") { F16_MIN_NORMAL } else { 0.0 };
        let magnitudes = factors.iter().map(|(a, b)| a.abs().max(floor) * b.abs().max(floor));
        let magnitude = magnitudes.sum::<f64>() + addend.abs();
        let may_overflow = d_element.0 == "f16" && magnitude > 65000.0;
        (actual - expected).abs() <= relative * magnitude + absolute
            || may_overflow && !actual.is_finite()
    }
}

fn draw_slots(form: &Form, inputs: Inputs, seed: u32, flushes_subnormals: bool) -> Vec<u64> {
    let mut slots = vec![0; THREAD_COUNT * 4 * SLOT_COUNT];
    for matrix in MATRICES {
        let element = form.get_element(matrix);
        let count = form.count_elements(matrix);
        let words = pattern(2 * THREAD_COUNT * count, seed.wrapping_add((matrix as u32) << 8));
        for (index, [low, high]) in words.as_chunks().0.iter().enumerate() {
            // The low bits of a pattern's words are the least random.
            let random = u64::from(high.swap_bytes()) << 32 | u64::from(low.swap_bytes());
            let code = form.draw_code(matrix, inputs, random);
            let is_tiny = element.decode(code).abs() < F16_MIN_NORMAL;
            if !(flushes_subnormals && is_tiny) {
                let (slot, shift) = form.find_slot(matrix, index / count, index % count);
                slots[slot] |= code << shift;
            }
        }
    }
    slots
}

fn check_form(cx: &Context, kernel: &Kernel, form: &Form, inputs: Inputs, seed: u32) -> Outcome {
    // This GPU's matrix cores read subnormal f16 as zero.
    let flushes_subnormals = cx.device.info().architecture.starts_with("gfx90a");
    let before = draw_slots(form, inputs, seed, flushes_subnormals);
    let buffer = cx.stream.upload(&before)?;
    // SAFETY: each thread accesses its own `4 * SLOT_COUNT` slots.
    unsafe { cx.stream.launch(kernel, Grid::linear(1, THREAD_COUNT as u32), (buffer.write(),)) }?;
    let after = cx.stream.download(&buffer)?;

    let name = form.name;
    for (warp, is_active) in IS_WARP_ACTIVE.into_iter().enumerate() {
        if !is_active {
            let length = WARP_SIZE * 4 * SLOT_COUNT;
            let slots = warp * length..(warp + 1) * length;
            ensure!(after[slots.clone()] == before[slots], "{name} changed inactive warp {warp}");
            continue;
        }
        let d = form.unpack(&after, Matrix::D, warp);
        let [_, a, b, c] = MATRICES.map(|matrix| form.unpack(&before, matrix, warp));
        for index in 0..form.count_products() * form.m * 8 {
            let product = index / 8 / form.m;
            let row = index / 8 % form.m;
            let column = index % 8;
            let factors = (0..form.k).map(|k| (a[product][row][k], b[product][k][column]));
            let factors = Vec::from_iter(factors);
            let addend = c[product][row][column];
            let actual = d[product][row][column];
            ensure!(
                form.is_result(actual, &factors, addend),
                "{name}, {inputs:?} inputs, warp {warp}, product {product}: D[{row}][{column}] is \
                 {actual}, expected {addend} plus the products of {factors:?}"
            );
        }
    }
    Ok(())
}
