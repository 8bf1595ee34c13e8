//! Reductions of an expression, and softmax.

mod launch;
mod softmax;

use smallvec::SmallVec;

pub(super) use self::launch::ReduceKernel;
use super::dispatch::{Family, Problem};
use super::elementwise::{Program, name_inputs};
use super::steps::{Steps, kernel_file};
use super::validate::{self, Named};
use super::view::check_shape_limits;
use super::{NdTensor, Ops};
use crate::backend::descriptors::Reduction;
use crate::backend::dnn::Op;
use crate::basics::{DType, Expr, Result, ensure};

impl Ops<'_> {
    /// y ← x reduced along each dimension where y would be broadcast to it. Both have any types.
    ///
    /// Integers are accumulated in 64 bits, where they wrap, and their mean in f64. Floats are
    /// accumulated in f64 if x or y holds that, and otherwise in f32.
    ///
    /// A NaN wins a minimum and a maximum. Over no elements, those are the type's greatest and least
    /// values, and the mean is NaN.
    #[track_caller]
    pub fn reduce(&self, reduction: Reduction, x: &NdTensor, y: &NdTensor) -> Result<()> {
        self.dispatch(&ReduceProblem::new(reduction, None, &[("x", Some(x))], y)?)
    }

    /// As [`reduce`](Self::reduce), for the values of `expression`, which are never stored. Its 1 to
    /// 8 `inputs` are broadcast to each other.
    ///
    /// ```
    /// # use corral_gpu::{Device, Expr, NdTensor, Reduction};
    /// let stream = Device::open("mock")?.stream()?;
    /// let predictions = NdTensor::new(stream.upload(&[3i64, 1, 4, 1])?, &[4])?;
    /// let labels = NdTensor::new(stream.upload(&[3u8, 1, 5, 1])?, &[4])?;
    /// let correct = stream.alloc::<u32>(1)?;
    /// let is_correct = Expr::input(0).equal(Expr::input(1));
    /// let y = NdTensor::new(&correct, &[])?;
    /// stream.ops().map_reduce(Reduction::Sum, &is_correct, &[&predictions, &labels], &y)?;
    /// assert_eq!(stream.download(&correct)?, [3]);
    /// # Ok::<(), corral_gpu::Error>(())
    /// ```
    #[track_caller]
    pub fn map_reduce(
        &self,
        reduction: Reduction,
        expression: &Expr,
        inputs: &[&NdTensor],
        y: &NdTensor,
    ) -> Result<()> {
        self.dispatch(&ReduceProblem::new(reduction, Some(expression), &name_inputs(inputs)?, y)?)
    }
}

struct ReduceProblem<'a> {
    reduction: Reduction,
    /// `None` is the only input itself.
    expression: Option<&'a Expr>,
    inputs: SmallVec<Option<&'a NdTensor>, 10>,
    /// The shape that the inputs are broadcast to.
    shape: SmallVec<usize, 8>,
    y: &'a NdTensor,
}

impl<'a> ReduceProblem<'a> {
    fn new(
        reduction: Reduction,
        expression: Option<&'a Expr>,
        named_inputs: &[Named<'a>],
        y: &'a NdTensor,
    ) -> Result<Self> {
        ensure!(!named_inputs.is_empty(), InvalidArgument, "a reduction needs at least one input");
        let inputs = SmallVec::from_iter(named_inputs.iter().map(|(_, input)| *input));
        let rank = inputs.iter().flatten().map(|input| input.rank()).max().unwrap_or(0);
        let find_extent = |axis| {
            let mut extents =
                inputs.iter().flatten().map(|input| input.get_broadcast_extent(rank, axis));
            extents.find(|extent| *extent != 1).unwrap_or(1)
        };
        let shape = SmallVec::from_iter((0..rank).map(find_extent));
        validate::check_broadcast(named_inputs, &shape)?;
        check_shape_limits(&shape)?;
        validate::check_broadcast(&[("y", Some(y))], &shape)?;
        validate::check_no_overlap(&[("y", Some(y))], &[], named_inputs)?;
        Ok(Self { reduction, expression, inputs, shape, y })
    }
}

impl Problem for ReduceProblem<'_> {
    fn get_family(&self) -> Family {
        match (self.reduction, self.expression) {
            (Reduction::Sum, None) => Family::MemoryBound,
            _ => Family::PortableOnly,
        }
    }

    fn add_library_steps(&self, steps: &mut Steps<'_>) -> Result<bool> {
        let x = self.inputs[0].expect("x is given");
        if x.element_count() == 0 {
            return steps.add_zeros(self.y).map(|()| true);
        }
        steps
            .add_dnn_call(x, |packer| Some(Op::Sum { x: packer.pack(x)?, y: packer.pack(self.y)? }))
    }

    fn add_portable_steps(&self, steps: &mut Steps<'_>) -> Result<()> {
        let Self { reduction, y, .. } = *self;
        let expression = self.expression.cloned().unwrap_or_else(|| Expr::input(0));
        let mut program = Program::for_tensors(&expression, &self.inputs, y)?;
        if program.dtype == DType::F32 && y.dtype() == DType::F64 {
            program = Program::for_tensors(&expression.cast(DType::F64), &self.inputs, y)?;
        }
        let accumulator = match program.dtype {
            dtype if dtype.is_float() => dtype,
            _ if reduction == Reduction::Average => DType::F64,
            DType::U64 => DType::U64,
            _ => DType::I64,
        };
        // The numbers of `Function` in `fold.hip`.
        let function: usize = match reduction {
            Reduction::Sum => 0,
            Reduction::Product => 1,
            Reduction::Min => 2,
            Reduction::Max => 3,
            Reduction::Average => 4,
        };
        let kernel = ReduceKernel {
            file: kernel_file!("fold.hip"),
            name: "corral_reduce",
            macros: &[("FUNCTION", function.into()), ("ACCUMULATOR", accumulator.into())],
            program: Some(&program),
            parameters: &program.constants,
            input_count: self.inputs.len(),
            state_bytes: accumulator.size(),
        };
        let tensors =
            SmallVec::<_, 10>::from_iter(self.inputs.iter().copied().chain([None, Some(y)]));
        steps.launch_reduce(&kernel, &self.shape, get_broadcast_axes(y, self.shape.len()), &tensors)
    }
}

/// A bit for each dimension, of a shape with `rank` of them, along which `tensor` is broadcast.
pub(super) fn get_broadcast_axes(tensor: &NdTensor, rank: usize) -> u32 {
    (0..rank)
        .filter(|axis| tensor.get_broadcast_extent(rank, *axis) == 1)
        .map(|axis| 1 << axis)
        .sum()
}

impl Steps<'_> {
    /// Adds y ← x reduced, on the portable kernel.
    pub(super) fn add_reduce(
        &mut self,
        reduction: Reduction,
        x: &NdTensor,
        y: &NdTensor,
    ) -> Result<()> {
        ReduceProblem::new(reduction, None, &[("x", Some(x))], y)?.add_portable_steps(self)
    }
}
