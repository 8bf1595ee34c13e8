//! Collects the kernels and library calls of one operation.

use std::borrow::Cow;
use std::sync::Arc;

use corral_dialect::amd::{self, MatrixCores};
use smallvec::SmallVec;

use super::NdTensor;
use super::elementwise::Program;
use super::space::Tensors;
use super::view::check_shape_limits;
use crate::basics::{DType, Grid, Math, Result, Site};
use crate::engine::Step;
use crate::handles::{Buffer, DynBuffer, Entry, Stream};
use crate::operations::builtin::{File, Macro, Macros};
use crate::operations::{Arg, Args};

/// The size of a block, as in `operands.h`.
pub(super) const THREADS: usize = 256;

macro_rules! headers {
    ($($directory:literal / $name:literal),+) => {
        &[$(($name, include_str!(concat!($directory, "/", $name)))),+]
    };
}

/// The headers that any kernel file may include, by their names alone.
pub(super) const HEADERS: &[(&str, &str)] = headers![
    "attention" / "attention.h",
    "attention" / "sequences.h",
    "gemm" / "gemm.h",
    "kernels" / "elements.h",
    "kernels" / "expression.h",
    "kernels" / "fragments.h",
    "kernels" / "operands.h",
    "kernels" / "packs.h",
    "reduce" / "reduce.h"
];

/// A kernel file beside the Rust file that names it. Its name must be unique among all of them.
macro_rules! kernel_file {
    ($name:literal) => {
        crate::operations::builtin::File {
            name: concat!("corral/", $name),
            text: include_str!($name),
            headers: crate::operations::tensor::steps::HEADERS,
        }
    };
}

pub(super) use kernel_file;

/// The steps of one call, submitted together. The methods that add to it take checked operands.
pub(crate) struct Steps<'a> {
    pub(crate) stream: &'a Stream,
    pub(crate) math: Math,
    pub(crate) site: Site,
    pub(crate) list: Vec<Step>,
    /// Why a library that has the operation does not run it.
    pub(crate) reason: Option<Cow<'static, str>>,
}

/// A kernel's `Operands`: the tensors' addresses, and how it uses them.
pub(super) struct Operands<'a> {
    addresses: SmallVec<u64, 10>,
    bindings: SmallVec<Arg<'a>, 10>,
}

impl<'a> Operands<'a> {
    pub(super) fn new(tensors: &Tensors<'a>, is_written: impl Fn(usize) -> bool) -> Self {
        let bind = |(index, tensor): (usize, &Option<&'a NdTensor>)| {
            let buffer = (*tensor)?.buffer();
            Some(Arg::indirect(if is_written(index) { buffer.write() } else { buffer.read() }))
        };
        Self {
            addresses: tensors
                .iter()
                .map(|tensor| tensor.map_or(0, |tensor| tensor.span().address()))
                .collect(),
            bindings: tensors.iter().enumerate().filter_map(bind).collect(),
        }
    }

    pub(super) fn as_args(&self) -> impl Args {
        (Arg::bytes(bytemuck::cast_slice(&self.addresses)), &self.bindings[..])
    }
}

/// A struct of 32-bit fields.
pub(super) fn by_value(words: &[u32]) -> Arg<'_> {
    Arg::bytes(bytemuck::cast_slice(words))
}

/// The macros that `operands.h` needs, and for a `program` those of `expression.h`.
pub(super) fn operand_macros(
    tensors: &Tensors<'_>,
    rank: usize,
    program: Option<&Program>,
) -> Macros {
    let types = tensors.iter().map(|tensor| tensor.map(NdTensor::dtype));
    let has_fp8 =
        types.clone().flatten().any(DType::is_fp8) || program.is_some_and(Program::uses_fp8);
    let mut macros = Macros::with_capacity(20);
    macros.extend([
        ("TYPES", Macro::Types(types.collect())),
        ("HAS_FP8", has_fp8.into()),
        ("RANK", rank.into()),
    ]);
    macros.extend(program.into_iter().flat_map(Program::get_macros));
    macros
}

impl<'a> Steps<'a> {
    pub(crate) fn new(stream: &'a Stream, math: Math, site: Site) -> Self {
        Self { stream, math, site, list: Vec::new(), reason: None }
    }

    pub(crate) fn submit(self) -> Result<()> {
        self.stream.engine().submit_all(&self.list)
    }

    /// A packed temporary, whose dimensions lie in `order` from the fastest.
    pub(crate) fn allocate_scratch(
        &self,
        dtype: DType,
        shape: &[usize],
        order: impl IntoIterator<Item = usize>,
    ) -> Result<NdTensor> {
        check_shape_limits(shape)?;
        let bytes = self.allocate_scratch_bytes(shape.iter().product::<usize>() * dtype.size())?;
        NdTensor::packed(DynBuffer::new(bytes, dtype)?, shape, order)
    }

    pub(super) fn allocate_scratch_bytes(&self, bytes: usize) -> Result<Buffer<u8>> {
        self.stream.allocate_scratch(bytes, self.site).map(Buffer::new)
    }

    pub(super) fn get_compute_unit_count(&self) -> usize {
        self.stream.device.info().compute_units.max(1) as usize
    }

    /// Whether `<corral.h>` has matrix instructions for this device. Only speed depends on it.
    pub(super) fn has_matrix_cores(&self) -> bool {
        let name = &self.stream.device.info().architecture;
        let nvidia = name.strip_prefix("sm_").and_then(|number| number.parse::<u32>().ok());
        self.get_amd_matrix_cores() != MatrixCores::None || nvidia >= Some(80)
    }

    pub(super) fn get_amd_matrix_cores(&self) -> MatrixCores {
        let gpu = amd::find_gpu(&self.stream.device.info().architecture);
        gpu.map_or(MatrixCores::None, |gpu| gpu.matrix_cores)
    }

    pub(super) fn load_kernel(
        &self,
        file: File,
        name: &'static str,
        macros: Macros,
    ) -> Result<Arc<Entry>> {
        self.stream.device.specialized(file, name, macros)
    }

    pub(crate) fn launch(&mut self, entry: &Arc<Entry>, grid: Grid, args: impl Args) -> Result<()> {
        let step = entry.step(grid, args, self.site)?;
        self.list.push(Step { reason: self.reason.clone().or(step.reason), ..step });
        Ok(())
    }
}

/// A grid of `blocks` × `rows` blocks of `THREADS` threads. The launch rejects an oversized grid.
pub(super) fn grid(blocks: usize, rows: usize) -> Grid {
    Grid::new([blocks.try_into().unwrap_or(u32::MAX), rows as u32, 1], [THREADS as u32, 1, 1])
}
