//! The expression that follows a GEMM or a convolution.

use crate::backend::activation::Activation;
use crate::basics::{DType, Expr, Result, ensure};
use crate::operations::NdTensor;
use crate::operations::tensor::elementwise::Program;
use crate::operations::tensor::steps::Steps;
use crate::operations::tensor::validate::{self, Named};

/// The most tensors that an epilogue reads.
const MAX_TENSORS: usize = 4;

/// What is done to a matrix product or a convolution before it is stored:
/// y = f(α · scales · product + bias + β · residual). The default does nothing.
///
/// Each tensor is broadcast to y. The residual may be y itself.
///
/// ```
/// # use corral_gpu::{Activation, Device, Epilogue, NdTensor};
/// let stream = Device::open("mock")?.stream()?;
/// let x = NdTensor::new(stream.upload(&[1.0f32, 2.0])?, &[1, 2])?;
/// let weights = NdTensor::new(stream.upload(&[1.0f32, 1.0, 1.0, -4.0])?, &[2, 2])?;
/// let bias = NdTensor::new(stream.upload(&[10.0f32, 1.0])?, &[2])?;
/// let y = stream.alloc::<f32>(2)?;
/// let epilogue = Epilogue::default().with_bias(bias).with_activation(Activation::Relu);
/// stream.ops().matmul(&x, &weights, &epilogue, &NdTensor::new(&y, &[1, 2])?)?;
/// assert_eq!(stream.download(&y)?, [13.0, 0.0]);
/// # Ok::<(), corral_gpu::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Epilogue {
    pub(crate) alpha: f32,
    pub(crate) beta: f32,
    /// The two scales, the bias and the residual.
    pub(crate) tensors: [Option<NdTensor>; MAX_TENSORS],
    pub(crate) function: Option<Function>,
}

#[derive(Clone, Debug)]
pub(crate) enum Function {
    Activation(Activation),
    /// With its inputs after the first.
    Expression(Expr, Vec<NdTensor>),
}

impl Default for Epilogue {
    fn default() -> Self {
        Self { alpha: 1.0, beta: 0.0, tensors: Default::default(), function: None }
    }
}

impl Epilogue {
    /// Sets α, which is one by default.
    #[must_use]
    pub fn with_alpha(self, alpha: f32) -> Self {
        Self { alpha, ..self }
    }

    /// Sets the scales of quantized operands. Each is one number, or else a's is `[m, 1]`, for each
    /// of its rows, and b's is `[n]`, for each of its columns.
    #[must_use]
    pub fn with_scales(mut self, of_a: NdTensor, of_b: NdTensor) -> Self {
        [self.tensors[0], self.tensors[1]] = [Some(of_a), Some(of_b)];
        self
    }

    /// Sets the bias: `[n]` for a matrix product, and `[c, 1, 1]` for a convolution of images.
    #[must_use]
    pub fn with_bias(mut self, bias: NdTensor) -> Self {
        self.tensors[2] = Some(bias);
        self
    }

    /// Sets β and the residual. With β zero, the residual is ignored.
    #[must_use]
    pub fn with_residual(mut self, beta: f32, residual: NdTensor) -> Self {
        (self.beta, self.tensors[3]) = (beta, (beta != 0.0).then_some(residual));
        self
    }

    /// Sets f.
    #[must_use]
    pub fn with_activation(self, activation: Activation) -> Self {
        Self { function: Some(Function::Activation(activation)), ..self }
    }

    /// Sets f to any expression. Its input 0 is f's argument, and `inputs` are those from 1 on. They
    /// have any types, and with the scales, the bias and the residual there may be four tensors.
    ///
    /// ```
    /// # use corral_gpu::{Activation, Device, Epilogue, Expr, NdTensor};
    /// let stream = Device::open("mock")?.stream()?;
    /// let x = NdTensor::new(stream.upload(&[1.0f32, 2.0])?, &[1, 2])?;
    /// let weights = NdTensor::new(stream.upload(&[1.0f32, 1.0, 1.0, -4.0])?, &[2, 2])?;
    /// let up = NdTensor::new(stream.upload(&[10.0f32, 10.0])?, &[1, 2])?;
    /// let gated = Activation::Relu.apply(&Expr::input(0)) * Expr::input(1);
    /// let epilogue = Epilogue::default().with_function(gated, &[&up]);
    /// let y = stream.alloc::<f32>(2)?;
    /// stream.ops().matmul(&x, &weights, &epilogue, &NdTensor::new(&y, &[1, 2])?)?;
    /// assert_eq!(stream.download(&y)?, [30.0, 0.0]);
    /// # Ok::<(), corral_gpu::Error>(())
    /// ```
    #[must_use]
    pub fn with_function(self, expression: Expr, inputs: &[&NdTensor]) -> Self {
        let inputs = inputs.iter().copied().cloned().collect();
        Self { function: Some(Function::Expression(expression, inputs)), ..self }
    }

    /// Checks it for results of this `shape`, and that y overlaps neither it nor the `factors`.
    pub(crate) fn validate(
        &self,
        factors: [Named<'_>; 2],
        shape: &[usize],
        y: &NdTensor,
    ) -> Result<()> {
        if let Some(Function::Activation(activation)) = self.function {
            activation.validate()?;
        }
        let [a_scale, b_scale, bias, residual] = self.tensors.each_ref().map(Option::as_ref);
        let parameters = [("a's scale", a_scale), ("b's scale", b_scale), ("the bias", bias)];
        let count = self.tensors.iter().flatten().count() + self.get_function_inputs().len();
        ensure!(
            count <= MAX_TENSORS,
            LimitExceeded,
            "an epilogue takes up to {MAX_TENSORS} tensors, not {count}"
        );
        let mut in_place_inputs = [("the residual", residual); MAX_TENSORS + 1];
        for (named, input) in in_place_inputs[1..].iter_mut().zip(self.get_function_inputs()) {
            *named = ("an input of the epilogue's function", Some(input));
        }
        let input_type = factors[0].1.expect("the first factor is given").dtype();
        for operands in [&parameters[..], &[in_place_inputs[0], ("y", Some(y))]] {
            match input_type.is_computed_in_f32() {
                true => validate::check_float_types(operands)?,
                false => validate::check_dtype(operands, input_type)?,
            }
        }
        validate::check_broadcast(&parameters, shape)?;
        validate::check_broadcast(&in_place_inputs, shape)?;
        let inputs = [factors[0], factors[1], parameters[0], parameters[1], parameters[2]];
        validate::check_no_overlap(&[("y", Some(y))], &in_place_inputs, &inputs)
    }

    fn get_function_inputs(&self) -> &[NdTensor] {
        match &self.function {
            Some(Function::Expression(_, inputs)) => inputs,
            _ => &[],
        }
    }

    /// The tensors of a kernel's epilogue. The function's inputs fill the slots that are free.
    pub(crate) fn get_operands(&self) -> [Option<&NdTensor>; MAX_TENSORS] {
        let mut inputs = self.get_function_inputs().iter();
        self.tensors.each_ref().map(|tensor| tensor.as_ref().or_else(|| inputs.next()))
    }

    /// f as a library takes it, or `None` if it is an expression.
    pub(crate) fn get_library_activation(&self) -> Option<Option<Activation>> {
        match self.function {
            None => Some(None),
            Some(Function::Activation(activation)) => Some(Some(activation)),
            Some(Function::Expression(..)) => None,
        }
    }

    pub(crate) fn is_identity(&self) -> bool {
        self.alpha == 1.0 && self.function.is_none() && self.tensors.iter().all(Option::is_none)
    }

    /// Its input 0 is the accumulator, and the rest are the [operands](Self::get_operands).
    fn to_expression(&self) -> Result<Expr> {
        let get_input = |slot: usize| self.tensors[slot].as_ref().map(|_| Expr::input(slot + 1));
        let scales = [0, 1].into_iter().filter_map(get_input);
        let scaled = scales.fold(Expr::input(0), |value, scale| value * scale);
        let scaled = if self.alpha == 1.0 { scaled } else { scaled * self.alpha };
        let terms =
            get_input(2).into_iter().chain(get_input(3).map(|residual| residual * self.beta));
        let sum = terms.fold(scaled, |sum, term| sum + term);
        match &self.function {
            None => Ok(sum),
            Some(Function::Activation(activation)) => Ok(activation.apply(&sum)),
            Some(Function::Expression(expression, inputs)) => {
                let free_slots = (0..MAX_TENSORS).filter(|slot| self.tensors[*slot].is_none());
                let inputs = free_slots.take(inputs.len()).map(|slot| Expr::input(slot + 1));
                expression.substitute(&Vec::from_iter([sum].into_iter().chain(inputs)))
            }
        }
    }

    /// The program of a kernel whose accumulator is computed as `input_type` is, and that writes `y`.
    pub(super) fn compile(&self, input_type: DType, y: &NdTensor) -> Result<Program> {
        let mut types = [input_type; MAX_TENSORS + 1];
        for (dtype, operand) in types[1..].iter_mut().zip(self.get_operands()) {
            *dtype = operand.map_or(DType::F32, NdTensor::dtype);
        }
        Program::new(&self.to_expression()?, &types, y.dtype())
    }
}

impl Steps<'_> {
    /// Adds a kernel that applies `epilogue` to the `accumulator` that a library has computed.
    pub(crate) fn add_epilogue(
        &mut self,
        epilogue: &Epilogue,
        accumulator: &NdTensor,
        y: &NdTensor,
    ) -> Result<()> {
        let [first, second, third, fourth] = epilogue.get_operands();
        let inputs = [Some(accumulator), first, second, third, fourth];
        self.add_map("corral_epilogue", &epilogue.to_expression()?, &inputs, y)
    }
}
