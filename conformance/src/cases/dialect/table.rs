//! Evaluates C++ expressions on a device, and compares each with its oracle.

use std::fmt::Write;

use corral_core::Source;
use proptest::prelude::any;

use super::values::Value;
use crate::cases::prelude::*;

/// What an oracle sees: one thread's operands, and those of its whole block.
#[derive(Clone, Copy, Debug)]
pub struct Thread<'a, A> {
    pub a: A,
    pub b: A,
    pub c: A,
    /// Its rank in the block, which an expression has as `t`.
    pub t: usize,
    /// The block's `a`, by rank.
    pub block: &'a [A],
}

/// Checks a thread's result. The error names the actual and the expected value.
type Check<A> = Box<dyn Fn(Thread<'_, A>, u64) -> Result<(), String>>;

/// Expressions in the operands `a`, `b` and `c`, whose type is `T`. They lie at `in + 3 * i`, and the
/// value goes to `*result`.
pub struct Table<A> {
    prologue: String,
    threads: [u32; 3],
    options: Vec<&'static str>,
    rows: Vec<(String, Check<A>)>,
}

impl<A: Value> Table<A> {
    pub fn new(prologue: &str) -> Self {
        Self {
            prologue: prologue.into(),
            threads: [128, 1, 1],
            options: Vec::new(),
            rows: Vec::new(),
        }
    }

    pub fn with_threads(self, threads: [u32; 3]) -> Self {
        Self { threads, ..self }
    }

    pub fn with_option(mut self, option: &'static str) -> Self {
        self.options.push(option);
        self
    }

    /// Adds a row whose result must equal the oracle's bit for bit. All NaNs compare equal.
    pub fn add_exact<R: Value>(
        &mut self,
        expression: impl AsRef<str>,
        oracle: impl Fn(Thread<'_, A>) -> R + 'static,
    ) {
        self.add_exact_where(expression, move |thread| Some(oracle(thread)));
    }

    /// As [`Self::add_exact`], skipping operands for which the oracle returns `None`.
    pub fn add_exact_where<R: Value>(
        &mut self,
        expression: impl AsRef<str>,
        oracle: impl Fn(Thread<'_, A>) -> Option<R> + 'static,
    ) {
        self.push::<R>(expression.as_ref(), move |thread, actual| {
            oracle(thread).filter(|expected| {
                expected.word() != actual.word()
                    && !(expected.as_f64().is_nan() && actual.as_f64().is_nan())
            })
        });
    }

    /// Adds a row whose result must be within a relative and an absolute tolerance.
    pub fn add_approximate<R: Value>(
        &mut self,
        expression: impl AsRef<str>,
        (relative, absolute): (f64, f64),
        oracle: impl Fn(Thread<'_, A>) -> Option<f64> + 'static,
    ) {
        self.push::<R>(expression.as_ref(), move |thread, actual| {
            let expected = R::from_f64_nearest(oracle(thread)?);
            let actual = actual.as_f64();
            let tolerance = relative * expected.as_f64().abs() + absolute;
            let is_near =
                expected.as_f64().is_finite() && (actual - expected.as_f64()).abs() <= tolerance;
            (!is_near
                && actual != expected.as_f64()
                && !(actual.is_nan() && expected.as_f64().is_nan()))
            .then_some(expected)
        });
    }

    /// `find_mismatch` returns the expected value if the actual one differs from it.
    fn push<R: Value>(
        &mut self,
        expression: &str,
        find_mismatch: impl Fn(Thread<'_, A>, R) -> Option<R> + 'static,
    ) {
        let check = move |thread: Thread<'_, A>, word| {
            let actual = R::from_word(word);
            find_mismatch(thread, actual)
                .map_or(Ok(()), |expected| Err(format!("{actual:?}, expected {expected:?}")))
        };
        self.rows.push((format!("word<{}>({expression})", R::CPP), Box::new(check)));
    }

    fn generate_source(&self) -> Source {
        let mut text = format!(
            "{}
            static_assert(__corral::warp_size > 0, \"only the dialect's own headers have this\");
            typedef unsigned long long Word;
            template <class T> __device__ T value(Word bits) {{ T x; memcpy(&x, &bits, sizeof x); return x; }}
            template <class T> __device__ Word word(T x) {{ Word bits = 0; memcpy(&bits, &x, sizeof x); return bits; }}
            extern \"C\" __global__ void __launch_bounds__(256) evaluate(const Word* in, Word* out, unsigned count) {{
              unsigned t = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
              unsigned i = blockIdx.x * blockDim.x * blockDim.y * blockDim.z + t;
              typedef {} T;
              const T a = value<T>(in[3 * i]), b = value<T>(in[3 * i + 1]), c = value<T>(in[3 * i + 2]);\n",
            self.prologue,
            A::CPP
        );
        for (row, (expression, _)) in self.rows.iter().enumerate() {
            _ = writeln!(
                text,
                "{{ Word* result = out + {row} * count + i; *result = {expression}; }}"
            );
        }
        // Naming the kernel keeps a vendor's own headers out of it.
        let source = Source::new(text + "}").with_kernel("evaluate");
        self.options.iter().fold(source, |source, option| source.with_option(*option))
    }

    /// Every edge value, pairs of edge values, and random operands, for a whole number of blocks.
    fn generate_operands(&self, seed: u32) -> Vec<[A; 3]> {
        let edge_values = A::edge_values();
        let block = self.threads.iter().product::<u32>() as usize;
        let count = 2048usize.next_multiple_of(block);
        let random = pattern(6 * count, seed);
        let operand = |index: usize| {
            let word = (u64::from(random[2 * index]) << 32 | u64::from(random[2 * index + 1]))
                .wrapping_mul(0x9e37_79b9_7f4a_7c15);
            let word = word ^ word >> 29;
            match (index / 3, index % 3) {
                (thread, 0) if thread < count / 2 => edge_values[thread % edge_values.len()],
                (thread, _) if thread < count / 2 => edge_values[word as usize % edge_values.len()],
                _ => A::random(word),
            }
        };
        (0..count)
            .map(|thread| [0, 1, 2].map(|operand_index| operand(3 * thread + operand_index)))
            .collect()
    }

    pub fn run(&self, cx: &Context) -> Outcome {
        let module = cx.device.compile(self.generate_source())?;
        assert_equal(module.diagnostics().warnings(), &[])?;
        let kernel = module.kernel("evaluate")?;
        let block = self.threads.iter().product::<u32>() as usize;
        cx.for_all(Effort { quick: 2, soak: 50 }, any::<u32>(), |&seed| {
            let operands = self.generate_operands(seed);
            let words: Vec<_> = operands.as_flattened().iter().map(|operand| operand.word()).collect();
            let input = cx.stream.upload(&words)?;
            let count = operands.len();
            let output = cx.stream.alloc::<u64>(count * self.rows.len())?;
            let grid = Grid::new([(count / block) as u32, 1, 1], self.threads);
            // SAFETY: each thread reads its three operands, and writes its result of each row.
            unsafe { cx.stream.launch(&kernel, grid, (input.read(), output.write(), count as u32)) }?;

            let a_operands: Vec<_> = operands.iter().map(|[a, ..]| *a).collect();
            let results = cx.stream.download(&output)?;
            let failures = self.rows.iter().zip(results.chunks(count)).filter_map(|((expression, check), results)| {
                operands.iter().zip(results).enumerate().find_map(|(index, (&[a, b, c], &result))| {
                    let t = index % block;
                    let block = &a_operands[index - index % block..][..block];
                    let mismatch = check(Thread { a, b, c, t, block }, result).err()?;
                    Some(format!("{expression} is {mismatch}, for a = {a:?}, b = {b:?}, c = {c:?}, t = {t}"))
                })
            });
            let failures: Vec<_> = failures.collect();
            ensure!(failures.is_empty(), "{}", failures.join("\n"));
            Ok(())
        })
    }
}
