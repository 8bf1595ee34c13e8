//! How the BLAS library is called.

use std::fmt::Debug;

use crate::backend::blas::{Batch, Call, Op};
use crate::backend::{self, Origin, Region};
use crate::basics::{Access, RawHandle, Result};
use crate::engine::{Context, Step};
use crate::operations::library::{Handle, VendorCall};
use crate::operations::warm_up::ScratchLayout;

impl VendorCall for Call {
    type Native = dyn backend::Blas;
    const LIBRARY: &str = "BLAS";

    fn op(&self) -> &dyn Debug {
        &self.op
    }

    fn describe_shapes(mut self) -> String {
        let sizes = self.op.arguments_mut().sizes;
        let batch = match self.op {
            Op::Gemm(gemm) => gemm.batch,
            _ => Batch::Strided(1),
        };
        let (Batch::Strided(batch) | Batch::Table(batch)) = batch;
        let sizes = &sizes[..sizes.iter().rposition(|size| *size > 0).map_or(0, |last| last + 1)];
        format!("{} {sizes:?}, batch {batch}", self.dtype)
    }

    fn get_library_name(native: &Self::Native) -> &'static str {
        native.library()
    }

    fn get_addresses_mut(&mut self) -> Vec<&mut u64> {
        self.op.arguments_mut().addresses
    }

    fn drop_scalars(&mut self) -> [usize; 4] {
        let arguments = self.op.arguments_mut();
        // Libraries have kernels of their own for 0 and 1.
        arguments
            .scalars
            .into_iter()
            .filter(|scalar| ![0.0, 1.0].contains(*scalar))
            .for_each(|scalar| *scalar = 2.0);
        let [m, n, k] = arguments.sizes;
        [m, n, k, if let Op::Gemm(gemm) = self.op { gemm.a.leading + gemm.b.leading } else { 0 }]
    }

    /// The inputs share one matrix, and each output has its own.
    fn address_tables(&self, step: &Step, layout: &mut ScratchLayout) -> Vec<(Region, u64)> {
        let Op::Gemm(gemm) = self.op else { return Vec::new() };
        let Batch::Table(count) = gemm.batch else { return Vec::new() };
        let get_max_span_len = |access| {
            let spans = step.uses().filter(|used| used.access == access);
            spans.map(|used| used.span.len).max().unwrap_or(0)
        };
        let input = layout.reserve(get_max_span_len(Access::Read));
        let output_bytes = get_max_span_len(Access::Write);
        let inputs = [gemm.a, gemm.b].map(|table| (Region::new(table.address, 8 * count), input));
        let output =
            |index| (Region::new(gemm.c.address + 8 * index, 8), layout.reserve(output_bytes));
        inputs.into_iter().chain((0..count as u64).map(output)).collect()
    }

    unsafe fn prepare(&self, handle: &mut Handle<Self>, context: &Context) -> Result<()> {
        handle.prepare(context, self)
    }

    unsafe fn create(
        stream: &dyn backend::Stream,
        raw: Option<RawHandle>,
    ) -> Result<Box<Self::Native>> {
        // SAFETY: passed on from the caller.
        unsafe { stream.create_blas(raw) }
    }

    #[inline]
    unsafe fn run(
        &self,
        native: &mut Self::Native,
        workspace: Region,
        origin: &Origin<'_>,
    ) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { native.run(self, workspace, origin) }
    }
}
