//! Each operator in terms of Corral's operations.

use anyhow::{Result, bail};
use corral_gpu::{Activation, BatchNorm, BinaryOp, Epilogue, Layout, NdTensor, Norm, Tensor};

use crate::case::{Node, reshape};

fn broadcast_shapes(a: &[usize], b: &[usize]) -> Vec<usize> {
    let extent = |shape: &[usize], back| shape.iter().rev().nth(back).copied().unwrap_or(1);
    let both = |back| if extent(a, back) == 1 { extent(b, back) } else { extent(a, back) };
    (0..a.len().max(b.len())).rev().map(both).collect()
}

/// A value for each channel, in a shape that broadcasts to `x`.
pub fn reshape_per_channel(values: &NdTensor, x: &NdTensor) -> Result<NdTensor> {
    reshape(values, &[values.shape(), &vec![1; x.shape().len() - 2]].concat())
}

impl Node<'_> {
    /// The outputs, packed.
    pub fn run(&self) -> Result<Vec<NdTensor>> {
        let x = &self.upload_input(0)?;
        let y = match self.case.operator.as_str() {
            "Attention" => return self.run_attention(x),
            "BatchNormalization" => return self.batch_norm(x),
            "LayerNormalization" => return self.layer_norm(x, Norm::layer),
            "RMSNormalization" => return self.layer_norm(x, Norm::rms),
            "GroupNormalization" => self.group_norm(x),
            "Conv" => self.run_convolution(x),
            "ConvTranspose" => self.transposed_convolution(x),
            "MaxPool" | "AveragePool" | "GlobalAveragePool" => self.run_pool(x),
            "Softmax" => {
                self.compute_like(x, |y| Ok(self.ops().softmax(&[self.get_axis(x)?], x, y)?))
            }
            "LogSoftmax" => {
                self.compute_like(x, |y| Ok(self.ops().log_softmax(&[self.get_axis(x)?], x, y)?))
            }
            "Add" => self.run_binary(BinaryOp::Add, x),
            "Mul" => self.run_binary(BinaryOp::Multiply, x),
            "Gemm" => self.run_gemm(x),
            "MatMul" => self.run_matmul(x, self.upload_input(1)?, &Epilogue::default()),
            _ => self
                .compute_like(x, |y| Ok(self.ops().activation(self.parse_activation()?, x, y)?)),
        };
        Ok(vec![y?])
    }

    pub fn compute_like(
        &self,
        x: &NdTensor,
        write: impl FnOnce(&NdTensor) -> Result<()>,
    ) -> Result<NdTensor> {
        let y = self.create_output(x.shape())?;
        write(&y).map(|()| y)
    }

    fn get_axis(&self, x: &NdTensor) -> Result<usize> {
        Ok(self.get_attribute_or("axis", -1isize)?.rem_euclid(x.shape().len() as isize) as usize)
    }

    fn get_epsilon(&self) -> Result<f64> {
        self.get_attribute_or("epsilon", 1e-5)
    }

    fn parse_activation(&self) -> Result<Activation> {
        Ok(match self.case.operator.as_str() {
            "Relu" => Activation::Relu,
            "LeakyRelu" => Activation::LeakyRelu(self.get_attribute_or("alpha", 0.01)?),
            "Elu" => Activation::Elu(self.get_attribute_or("alpha", 1.0)?),
            "Sigmoid" => Activation::Sigmoid,
            "Tanh" => Activation::Tanh,
            "Gelu" if self.get_attribute_or("approximate", String::new())? == "tanh" => {
                Activation::GeluTanh
            }
            "Gelu" => Activation::Gelu,
            other => bail!("the operator {other} is unknown"),
        })
    }

    fn run_binary(&self, op: BinaryOp, a: &NdTensor) -> Result<NdTensor> {
        let b = self.upload_input(1)?;
        let y = self.create_output(&broadcast_shapes(a.shape(), b.shape()))?;
        self.ops().binary(op, a, &b, &y)?;
        Ok(y)
    }

    fn run_gemm(&self, a: &NdTensor) -> Result<NdTensor> {
        let operand = |tensor: &NdTensor, flag| {
            let mut order = Vec::from_iter(0..tensor.shape().len());
            if let ([.., rows, columns], true) = (&mut order[..], self.get_flag(flag)?) {
                std::mem::swap(rows, columns);
            }
            anyhow::Ok(tensor.permuted(&order)?)
        };
        let mut epilogue = Epilogue::default().with_alpha(self.get_attribute_or("alpha", 1.0)?);
        if let Some(c) = self.upload_optional(2)? {
            epilogue = epilogue.with_residual(self.get_attribute_or("beta", 1.0)?, c);
        }
        self.run_matmul(
            &operand(a, "transA")?,
            operand(&self.upload_input(1)?, "transB")?,
            &epilogue,
        )
    }

    /// A vector is a row on the left and a column on the right, and the result lacks that dimension.
    fn run_matmul(&self, a: &NdTensor, b: NdTensor, epilogue: &Epilogue) -> Result<NdTensor> {
        let [is_row, is_column] = [a, &b].map(|tensor| tensor.shape().len() == 1);
        let a = if is_row { reshape(a, &[1, a.shape()[0]])? } else { a.clone() };
        let b = if is_column { reshape(&b, &[b.shape()[0], 1])? } else { b };
        let ([a_batch @ .., m, _], [b_batch @ .., _, n]) = (a.shape(), b.shape()) else {
            bail!("a matmul operand has rank 0")
        };
        let batch = broadcast_shapes(a_batch, b_batch);
        let y = self.create_output(&[&batch, &[*m, *n][..]].concat())?;
        self.ops().matmul(&a, &b, epilogue, &y)?;
        reshape(&y, &[&batch, &[*m, *n][usize::from(is_row)..2 - usize::from(is_column)]].concat())
    }

    fn layer_norm(&self, x: &NdTensor, kind: fn(&[usize]) -> Norm) -> Result<Vec<NdTensor>> {
        let axes = Vec::from_iter(self.get_axis(x)?..x.shape().len());
        let statistics_shape = [&x.shape()[..axes[0]], &vec![1; axes.len()]].concat();
        let mean = self.create_output(&statistics_shape)?;
        let inverse_std = self.create_output(&statistics_shape)?;
        let norm = kind(&axes).with_epsilon(self.get_epsilon()?).with_scale(self.upload_input(1)?);
        let norm = self.upload_optional(2)?.into_iter().fold(norm, Norm::with_bias);
        let norm = norm.with_statistics(mean.clone(), inverse_std.clone());
        Ok(vec![
            self.compute_like(x, |y| Ok(self.ops().normalize(&norm, x, y)?))?,
            mean,
            inverse_std,
        ])
    }

    fn group_norm(&self, x: &NdTensor) -> Result<NdTensor> {
        let norm = Norm::group(self.get_attribute_or("num_groups", 1)?)
            .with_epsilon(self.get_epsilon()?)
            .with_scale(reshape_per_channel(&self.upload_input(1)?, x)?)
            .with_bias(reshape_per_channel(&self.upload_input(2)?, x)?);
        self.compute_like(x, |y| Ok(self.ops().normalize(&norm, x, y)?))
    }

    fn batch_norm(&self, x: &NdTensor) -> Result<Vec<NdTensor>> {
        let y = self.create_output(x.shape())?;
        let ops = self.ops();
        let shape = x.shape();
        let image = |tensor: &NdTensor| {
            Tensor::new(
                tensor.buffer(),
                [shape[0], shape[1], shape[2..].iter().product(), 1],
                Layout::Nchw,
            )
        };
        let [scale, bias, mean, variance] = [1, 2, 3, 4].map(|index| self.upload_input(index));
        let mean = mean?;
        let variance = variance?;
        let channels = |tensor: &NdTensor| Tensor::channels(tensor.buffer());
        let norm = BatchNorm::new(
            channels(&scale?)?,
            channels(&bias?)?,
            channels(&mean)?,
            channels(&variance)?,
        );
        let norm = norm.with_epsilon(self.get_epsilon()?);
        let dnn = self.stream.dnn().with_math(self.math);
        if !self.get_flag("training_mode")? {
            dnn.batch_norm(&norm, &image(x)?, &image(&y)?)?;
            return Ok(vec![y]);
        }
        let momentum: f32 = self.get_attribute_or("momentum", 0.9)?;
        dnn.batch_norm_training(
            &norm.with_momentum((1.0 - momentum).into()),
            &image(x)?,
            &image(&y)?,
        )?;
        // Corral blends in the unbiased variance, and ONNX the biased one. With r for the ratio
        // between those, ONNX's result is r·variance + (1 − r)·momentum·old.
        let count = (shape.iter().product::<usize>() / shape[1]) as f32;
        let old = self.upload_input(4)?;
        ops.binary(
            BinaryOp::Multiply,
            &variance,
            &self.upload_constant(&[1.0 - 1.0 / count], &[])?,
            &variance,
        )?;
        ops.binary(
            BinaryOp::Multiply,
            &old,
            &self.upload_constant(&[momentum / count], &[])?,
            &old,
        )?;
        ops.binary(BinaryOp::Add, &variance, &old, &variance)?;
        Ok(vec![y, mean, variance])
    }
}
