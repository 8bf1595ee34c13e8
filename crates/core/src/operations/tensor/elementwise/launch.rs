//! Launches of `map.hip` and `transpose.hip`.

use smallvec::SmallVec;

use super::Program;
use crate::basics::{DType, Expr, Result};
use crate::operations::NdTensor;
use crate::operations::tensor::space::{Dimension, Space, Tensors, get_pack_width};
use crate::operations::tensor::steps::{
    Operands, Steps, THREADS, by_value, grid, kernel_file, operand_macros,
};
use crate::operations::tensor::variant::{MIN_SPECIALIZED_ELEMENTS, Variant};

/// The rows and columns of the tile that a block of `transpose.hip` takes.
const TILE_SIZE: usize = 64;

/// The dimensions of the output `y`, which is the last of `tensors`, in the order of its memory.
fn create_space(tensors: &Tensors<'_>, y: &NdTensor) -> Space {
    let dimensions = (0..y.rank()).map(|axis| Dimension::from_axis(tensors, y.shape(), axis));
    Space::new(dimensions, |dimension| dimension.strides[tensors.len() - 1])
}

impl Program {
    /// Compiles `expression` for these inputs. It must not read one that is absent.
    pub(crate) fn for_tensors(
        expression: &Expr,
        inputs: &Tensors<'_>,
        y: &NdTensor,
    ) -> Result<Self> {
        let types = inputs.iter().map(|input| input.map_or(DType::F32, NdTensor::dtype));
        Self::new(expression, &SmallVec::<_, 8>::from_iter(types), y.dtype())
    }
}

impl Steps<'_> {
    /// Adds y ← `expression`, in a kernel that a profile shows as `name`.
    pub(crate) fn add_map(
        &mut self,
        name: &'static str,
        expression: &Expr,
        inputs: &Tensors<'_>,
        y: &NdTensor,
    ) -> Result<()> {
        let program = Program::for_tensors(expression, inputs, y)?;
        let tensors: SmallVec<_, 9> = inputs.iter().copied().chain([Some(y)]).collect();
        let space = create_space(&tensors, y);
        let count = space.count();
        let width = tensors.iter().flatten().map(|tensor| get_pack_width(tensor)).max();
        let tail_count = count % width.unwrap_or(1);
        if space.rank() != 1 || count <= MIN_SPECIALIZED_ELEMENTS || tail_count == 0 {
            return self.launch_map(name, &program, &tensors, space);
        }
        // A second launch takes the elements after the last whole pack.
        for range in [0..count - tail_count, count - tail_count..count] {
            let slice = |tensor: &NdTensor, stride: i64| {
                NdTensor::strided(tensor.buffer(), &[count], &[stride as usize])?
                    .narrowed(0, range.clone())
            };
            let slices = tensors.iter().zip(space.get_fastest_dimension().strides);
            let slices = slices.map(|(tensor, stride)| tensor.map(|tensor| slice(tensor, stride)));
            let slices = slices.map(Option::transpose).collect::<Result<Vec<_>>>()?;
            let slices = Vec::from_iter(slices.iter().map(Option::as_ref));
            let output = slices[inputs.len()].expect("the output is given");
            self.launch_map(name, &program, &slices, create_space(&slices, output))?;
        }
        Ok(())
    }

    fn launch_map(
        &mut self,
        name: &'static str,
        program: &Program,
        tensors: &Tensors<'_>,
        mut space: Space,
    ) -> Result<()> {
        if space.count() == 0 {
            return Ok(());
        }
        let variant = Variant::choose(&mut space, &Space::default(), tensors);
        let macros = variant.get_macros(tensors, Some(program));
        let kernel = self.load_kernel(kernel_file!("map.hip"), name, macros)?;
        let operands = Operands::new(tensors, |index| index == tensors.len() - 1);
        let words = space.to_words(variant.rank, tensors.len());
        let block_count = space.count().div_ceil(THREADS * variant.unroll);
        let args = (operands.as_args(), by_value(&words), by_value(&program.constants));
        self.launch(&kernel, grid(block_count, 1), args)
    }

    /// Adds y ← x. Where they are contiguous along different dimensions, it transposes tiles.
    pub(crate) fn add_copy(&mut self, x: &NdTensor, y: &NdTensor) -> Result<()> {
        let tensors = [Some(x), Some(y)];
        let mut batch = create_space(&tensors, y);
        let rows = batch.get_fastest_dimension();
        let is_long = |dimension: &Dimension| dimension.extent >= TILE_SIZE / 4;
        let column_index =
            batch.0.iter().position(|dimension| dimension.strides[0] == 1 && is_long(dimension));
        let Some(column_index @ 1..) =
            column_index.filter(|_| is_long(&rows) && rows.strides[1] == 1)
        else {
            return self.add_map("corral_copy", &Expr::input(0), &[Some(x)], y);
        };
        let columns = batch.0.remove(column_index);
        batch.0.remove(0);
        let rank = batch.rank().max(1);
        let macros = operand_macros(&tensors, rank, None);
        let kernel = self.load_kernel(kernel_file!("transpose.hip"), "corral_transpose", macros)?;
        let operands = Operands::new(&tensors, |index| index == 1);
        let words = batch.to_words(rank, 2);
        let matrix = [rows.extent, columns.extent, rows.strides[0] as _, columns.strides[1] as _];
        let matrix = matrix.map(|number| number as u32);
        let tile_count = rows.extent.div_ceil(TILE_SIZE) * columns.extent.div_ceil(TILE_SIZE);
        let args = (operands.as_args(), by_value(&words), by_value(&matrix));
        self.launch(&kernel, grid(batch.count() * tile_count, 1), args)
    }

    /// Adds y ← 0. A packed tensor needs no kernel.
    pub(crate) fn add_zeros(&mut self, y: &NdTensor) -> Result<()> {
        if y.element_count() == 0 || y.buffer().len() != y.element_count() {
            return self.add_map("corral_zeros", &Expr::literal(0), &[], y);
        }
        self.list.extend(self.stream.create_fill_steps(y.span(), &[0], self.site));
        Ok(())
    }
}
