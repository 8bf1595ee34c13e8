//! Twice convolution, batch norm, ReLU and pooling; then a linear layer and log-softmax.

use corral_gpu::{
    Activation, BatchNorm, BatchNormSaved, Convolution, Matrix, Pooling, PoolingKind, Result,
    Stream, Tensor,
};

use super::parameters::{Parameter, Parameters};
use super::{CLASSES, Size, alloc};

pub(super) struct Network {
    pub parameters: Parameters,
    stages: [Stage; 2],
    linear: Parameter,
    linear_bias: Parameter,
}

/// What the backward pass needs of the forward one.
pub(super) struct Forward {
    stages: [StageForward; 2],
    pub log_probabilities: Tensor,
}

impl Network {
    pub fn new(stream: &Stream, size: Size, seed: u64) -> anyhow::Result<Self> {
        let [_, inputs, side, _] = size.images();
        let [narrow, wide] = size.channels();
        let tensors: [(_, &[_]); _] = [
            ("conv1.weight", &[narrow, inputs, 3, 3]),
            ("bn1.weight", &[narrow]),
            ("bn1.bias", &[narrow]),
            ("conv2.weight", &[wide, narrow, 3, 3]),
            ("bn2.weight", &[wide]),
            ("bn2.bias", &[wide]),
            ("fc.weight", &[CLASSES, wide]),
            ("fc.bias", &[CLASSES]),
        ];
        let (parameters, views) = Parameters::new(stream, seed, tensors)?;
        let [filter1, scale1, bias1, filter2, scale2, bias2, linear, linear_bias] = views;
        let stages = [
            Stage::new(stream, filter1, scale1, bias1, Pooling::new(PoolingKind::Max, [2, 2]))?,
            Stage::new(
                stream,
                filter2,
                scale2,
                bias2,
                Pooling::new(PoolingKind::Average, [side / 2; 2]),
            )?,
        ];
        Ok(Self { parameters, stages, linear, linear_bias })
    }

    pub fn forward(&self, stream: &Stream, images: Tensor) -> Result<Forward> {
        let first = self.stages[0].forward(stream, images)?;
        let second = self.stages[1].forward(stream, first.y.clone())?;
        let features = as_matrix(&second.y);
        let weights = as_matrix(&self.linear.value);
        let shape = [features.rows(), CLASSES, 1, 1];
        let logits = alloc(stream, shape)?;
        let log_probabilities = alloc(stream, shape)?;
        stream.blas().gemm(1.0, &features, &weights.transposed(), 0.0, &as_matrix(&logits))?;
        stream.dnn().add(&logits, &self.linear_bias.value, &logits)?;
        stream.dnn().log_softmax(&logits, &log_probabilities)?;
        Ok(Forward { stages: [first, second], log_probabilities })
    }

    /// Sets every parameter's gradient, given `dy`, that of the log-probabilities.
    pub fn backward(&self, stream: &Stream, forward: &Forward, dy: &Tensor) -> Result<()> {
        let blas = stream.blas();
        let dnn = stream.dnn();
        let [first, second] = &forward.stages;
        let dlogits = alloc(stream, dy.shape())?;
        let dfeatures = alloc(stream, second.y.shape())?;
        dnn.log_softmax_backward(&forward.log_probabilities, dy, &dlogits)?;
        dnn.sum(&dlogits, &self.linear_bias.gradient)?;
        let dlogits = as_matrix(&dlogits);
        let Parameter { value, gradient } = &self.linear;
        blas.gemm(1.0, &dlogits.transposed(), &as_matrix(&second.y), 0.0, &as_matrix(gradient))?;
        blas.gemm(1.0, &dlogits, &as_matrix(value), 0.0, &as_matrix(&dfeatures))?;
        let stage_gradient = alloc(stream, first.y.shape())?;
        self.stages[1].backward(stream, second, &dfeatures, Some(&stage_gradient))?;
        self.stages[0].backward(stream, first, &stage_gradient, None)
    }
}

/// A tensor of `[rows, columns, 1, 1]`, for BLAS.
fn as_matrix(tensor: &Tensor) -> Matrix {
    Matrix::row_major(tensor.buffer(), tensor.shape()[0], tensor.shape()[1])
}

struct Stage {
    geometry: Convolution,
    filter: Parameter,
    norm: BatchNorm,
    scale: Parameter,
    bias: Parameter,
    pooling: Pooling,
}

struct StageForward {
    x: Tensor,
    convolved: Tensor,
    statistics: BatchNormSaved,
    normalized: Tensor,
    activated: Tensor,
    y: Tensor,
}

impl Stage {
    fn new(
        stream: &Stream,
        filter: Parameter,
        scale: Parameter,
        bias: Parameter,
        pooling: Pooling,
    ) -> Result<Self> {
        let running =
            |start: f32| Tensor::channels(stream.upload(&vec![start; filter.value.shape()[0]])?);
        let norm =
            BatchNorm::new(scale.value.clone(), bias.value.clone(), running(0.0)?, running(1.0)?);
        let geometry = Convolution::default().with_padding([1, 1]);
        Ok(Self { geometry, filter, norm, scale, bias, pooling })
    }

    fn forward(&self, stream: &Stream, x: Tensor) -> Result<StageForward> {
        let dnn = stream.dnn();
        let Self { geometry, filter, norm, pooling, .. } = self;
        let shape = geometry.output_shape(x.shape(), filter.value.shape())?;
        let convolved = alloc(stream, shape)?;
        dnn.convolution(geometry, &x, &filter.value, None, &convolved)?;
        let normalized = alloc(stream, shape)?;
        let statistics = dnn.batch_norm_training(norm, &convolved, &normalized)?;
        let activated = alloc(stream, shape)?;
        dnn.activation(Activation::Relu, &normalized, &activated)?;
        let y = alloc(stream, pooling.output_shape(shape)?)?;
        dnn.pool(pooling, &activated, &y)?;
        Ok(StageForward { x, convolved, statistics, normalized, activated, y })
    }

    fn backward(
        &self,
        stream: &Stream,
        forward: &StageForward,
        dy: &Tensor,
        dx: Option<&Tensor>,
    ) -> Result<()> {
        let dnn = stream.dnn();
        let Self { geometry, filter, scale, bias, pooling, .. } = self;
        let StageForward { x, convolved, statistics, normalized, activated, .. } = forward;
        let gradient = || alloc(stream, convolved.shape());
        let dactivated = gradient()?;
        let dnormalized = gradient()?;
        let dconvolved = gradient()?;
        dnn.pool_backward(pooling, activated, dy, &dactivated)?;
        dnn.activation_backward(
            Activation::Relu,
            normalized,
            activated,
            &dactivated,
            &dnormalized,
        )?;
        let dscale = &scale.gradient;
        let dbias = &bias.gradient;
        dnn.batch_norm_backward(statistics, convolved, &dnormalized, &dconvolved, dscale, dbias)?;
        dnn.convolution_backward_weights(geometry, x, &dconvolved, &filter.gradient)?;
        dx.map_or(Ok(()), |dx| {
            dnn.convolution_backward_data(geometry, &filter.value, &dconvolved, dx)
        })
    }
}
