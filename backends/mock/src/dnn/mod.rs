//! Neural-network operations on the CPU. They compute in f32 and NCHW, and convert around that.

mod convolution;
mod normalization;
mod pointwise;
mod pooling;
mod tensor;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::mem::discriminant;

use corral_core::backend::dnn::{BinaryOp, Call, Op, Plan, Reference, Tensor};
use corral_core::backend::{Dnn, Origin, Region};
use corral_core::{Access, DType, Error, PoolingKind, RawHandle, Result};

use self::normalization as norm;
pub(crate) use self::pointwise::{activate, is_known_activation};
use self::tensor::Memory;
use crate::library::{Library, WORKSPACE_BYTES};
use crate::operation::{Operand, Role};

// SAFETY: see the implementation of `Backend`.
unsafe impl Dnn for Library {
    fn library(&self) -> &'static str {
        "the mock's DNN"
    }

    unsafe fn plan(&mut self, call: &Call, _: &dyn Reference) -> Result<Plan> {
        drop(self.object.enter(crate::Call::PlanDnn)?);
        let name = get_op_name(&call.op)?;
        for (_, &mut tensor @ Tensor { dtype, .. }, _) in { call.op }.tensors_mut() {
            let is_float = matches!(dtype, DType::F32 | DType::F16 | DType::BF16);
            ensure!(is_float, Unsupported, "{name} takes f32, f16 or bf16, not {dtype}");
            ensure!(tensor.elements() > 0, InvalidArgument, "{name} was given an empty tensor");
        }
        Ok(Plan::new(hash_shapes(call.op), WORKSPACE_BYTES))
    }

    unsafe fn run(&mut self, call: &Call, workspace: Region, origin: &Origin<'_>) -> Result<()> {
        let mut op = call.op;
        let name = get_op_name(&call.op)?;
        ensure!(
            call.plan.algorithm == hash_shapes(op),
            InvalidArgument,
            "the plan of this {name} is for another operation or other shapes"
        );
        let operands = op.tensors_mut().map(|(field, tensor, access)| {
            let role = match access {
                Access::Read => Role::Input,
                _ if field.starts_with("running_") => Role::Update,
                _ => Role::Output,
            };
            Operand::new(tensor.region(), role)
        });
        let operands = operands.collect();
        let routine = Box::new(move |_: &_, _: &_| {
            // SAFETY: the job keeps the operands mapped, and the core orders other accesses.
            compute(op, &unsafe { Memory::new(op) });
            Ok(())
        });
        self.submit(crate::Call::Dnn, name, origin.site, operands, workspace, routine)
    }

    fn raw(&mut self) -> Result<RawHandle> {
        Ok(self.raw_handle())
    }
}

/// The mock's algorithm number, by which it checks that a call has its own plan.
fn hash_shapes(mut op: Op) -> u64 {
    let mut hasher = DefaultHasher::new();
    discriminant(&op).hash(&mut hasher);
    op.tensors_mut()
        .for_each(|(_, tensor, _)| (tensor.dtype, tensor.shape, tensor.layout).hash(&mut hasher));
    hasher.finish()
}

/// The name of an operation that the mock knows.
fn get_op_name(op: &Op) -> Result<&'static str> {
    use PoolingKind::{Average, AverageExcludingPadding, Max};
    let is_known_pooling = |kind| matches!(kind, Max | Average | AverageExcludingPadding);
    Ok(match *op {
        Op::Convolution { activation, .. } if activation.is_none_or(is_known_activation) => {
            "convolution"
        }
        Op::ConvolutionBackwardData { .. } => "convolution backward data",
        Op::ConvolutionBackwardWeights { .. } => "convolution backward weights",
        Op::Pool { pooling, .. } if is_known_pooling(pooling.kind) => "pooling",
        Op::PoolBackward { pooling, .. } if is_known_pooling(pooling.kind) => "pooling backward",
        Op::BatchNorm { .. } => "batch norm",
        Op::BatchNormTraining { .. } => "batch norm training",
        Op::BatchNormBackward { .. } => "batch norm backward",
        Op::Softmax { .. } => "softmax",
        Op::SoftmaxBackward { .. } => "softmax backward",
        Op::Activation { activation, .. } if is_known_activation(activation) => "activation",
        Op::ActivationBackward { activation, .. } if is_known_activation(activation) => {
            "activation backward"
        }
        Op::LayerNorm { .. } => "layer norm",
        Op::LayerNormBackward { .. } => "layer norm backward",
        Op::Binary { op: BinaryOp::Add, .. } => "add",
        Op::Binary { op: BinaryOp::Multiply, .. } => "multiply",
        Op::Sum { .. } => "sum",
        _ => return Err(Error::unsupported(format_args!("the DNN operation {op:?}"))),
    })
}

fn compute(op: Op, memory: &Memory) {
    let read = |tensor| memory.read(tensor);
    let write = |tensor| memory.write(tensor);
    match op {
        Op::Convolution { convolution, x, w, bias, residual, activation, y, .. } => {
            let output = &mut write(y);
            let geometry = convolution::Geometry::new(convolution, x.shape, w.shape, y.shape);
            geometry.forward(&read(x), &read(w), output);
            for term in [bias, residual].into_iter().flatten() {
                let inputs = output.to_vec();
                pointwise::apply_binary_op(
                    BinaryOp::Add,
                    y.shape,
                    &inputs,
                    term.shape,
                    &read(term),
                    output,
                );
            }
            if let Some(activation) = activation {
                let inputs = output.to_vec();
                activate(activation, &inputs, output);
            }
        }
        Op::ConvolutionBackwardData { convolution, w, dy, dx, .. } => {
            let geometry = convolution::Geometry::new(convolution, dx.shape, w.shape, dy.shape);
            geometry.backward_data(&read(w), &read(dy), &mut write(dx));
        }
        Op::ConvolutionBackwardWeights { convolution, x, dy, dw, .. } => {
            let geometry = convolution::Geometry::new(convolution, x.shape, dw.shape, dy.shape);
            geometry.backward_weights(&read(x), &read(dy), &mut write(dw));
        }
        Op::Pool { pooling, x, y, .. } => {
            pooling::Geometry::new(pooling, x.shape, y.shape).forward(&read(x), &mut write(y));
        }
        Op::PoolBackward { pooling, x, dy, dx, .. } => {
            let geometry = pooling::Geometry::new(pooling, x.shape, dy.shape);
            geometry.backward(&read(x), &read(dy), &mut write(dx));
        }
        Op::BatchNorm { epsilon, x, scale, bias, mean, variance, y, .. } => {
            let inverse_std =
                read(variance).iter().map(|&v| norm::inverse_std(v.into(), epsilon)).collect();
            let statistics = norm::Statistics { mean: read(mean).into_owned(), inverse_std };
            norm::normalize_batch(
                x.shape,
                &read(x),
                &statistics,
                &read(scale),
                &read(bias),
                &mut write(y),
            );
        }
        Op::BatchNormTraining {
            epsilon,
            momentum,
            x,
            scale,
            bias,
            running_mean,
            running_variance,
            saved_mean,
            saved_inverse_std,
            y,
            ..
        } => {
            let values = read(x);
            let (statistics, unbiased) = norm::batch_statistics(x.shape, &values, epsilon);
            norm::normalize_batch(
                x.shape,
                &values,
                &statistics,
                &read(scale),
                &read(bias),
                &mut write(y),
            );
            write(saved_mean).copy_from_slice(&statistics.mean);
            write(saved_inverse_std).copy_from_slice(&statistics.inverse_std);
            for (running, new) in [(running_mean, statistics.mean), (running_variance, unbiased)] {
                let old = read(running);
                for ((running, &old), new) in write(running).iter_mut().zip(&*old).zip(new) {
                    *running =
                        ((1.0 - momentum) * f64::from(old) + momentum * f64::from(new)) as f32;
                }
            }
        }
        Op::BatchNormBackward {
            x,
            dy,
            scale,
            saved_mean,
            saved_inverse_std,
            dx,
            dscale,
            dbias,
            ..
        } => {
            let [mean, inverse_std] = [saved_mean, saved_inverse_std].map(|t| read(t).into_owned());
            let statistics = norm::Statistics { mean, inverse_std };
            let out = norm::Gradients {
                dx: &mut write(dx),
                dscale: &mut write(dscale),
                dbias: &mut write(dbias),
            };
            norm::batch_backward(x.shape, &read(x), &read(dy), &statistics, &read(scale), out);
        }
        Op::LayerNorm { epsilon, x, scale, bias, y, .. } => {
            norm::normalize_layer(epsilon, &read(x), &read(scale), &read(bias), &mut write(y));
        }
        Op::LayerNormBackward { epsilon, x, dy, scale, dx, dscale, dbias, .. } => {
            let out = norm::Gradients {
                dx: &mut write(dx),
                dscale: &mut write(dscale),
                dbias: &mut write(dbias),
            };
            norm::layer_backward(epsilon, &read(x), &read(dy), &read(scale), out);
        }
        Op::Softmax { log, x, y, .. } => {
            norm::compute_softmax(log, x.shape, &read(x), &mut write(y))
        }
        Op::SoftmaxBackward { log, y, dy, dx, .. } => {
            norm::softmax_backward(log, y.shape, &read(y), &read(dy), &mut write(dx));
        }
        Op::Activation { activation, x, y, .. } => {
            pointwise::activate(activation, &read(x), &mut write(y))
        }
        Op::ActivationBackward { activation, x, y, dy, dx, .. } => {
            let y = y.map(read);
            pointwise::activate_backward(
                activation,
                &read(x),
                y.as_deref(),
                &read(dy),
                &mut write(dx),
            );
        }
        Op::Binary { op, a, b, y, .. } => {
            pointwise::apply_binary_op(op, y.shape, &read(a), b.shape, &read(b), &mut write(y));
        }
        Op::Sum { x, y, .. } => pointwise::sum_to_shape(x.shape, &read(x), y.shape, &mut write(y)),
        _ => unreachable!("other operations are rejected when they are planned"),
    }
}
