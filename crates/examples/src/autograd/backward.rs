use std::collections::BTreeMap;

use corral_gpu::{Result, Stream};

use super::{Origin, Tensor};

/// The gradient of a loss with respect to each tensor that it was computed from.
#[derive(Debug)]
pub struct Gradients {
    stream: Stream,
    /// Each tensor with its gradient, by id.
    by_id: BTreeMap<u64, (Tensor, Tensor)>,
}

impl Tensor {
    /// Differentiates this 1×1 tensor.
    pub fn backward(&self) -> Result<Gradients> {
        ensure!(self.shape == [1, 1], "a loss is 1×1, not {:?}", self.shape);
        let mut gradients = Gradients { stream: self.stream.clone(), by_id: BTreeMap::new() };
        self.stream.fill(&gradients.get_accumulator(self)?.values, 1.0)?;
        // Latest first, so that each gradient is complete before it is passed on.
        let mut last_id = u64::MAX;
        while let Some((&id, (y, dy))) = gradients.by_id.range(..last_id).next_back() {
            gradients.propagate(&y.clone(), &dy.clone())?;
            last_id = id;
        }
        Ok(gradients)
    }
}

impl Gradients {
    /// The gradient with respect to `tensor`.
    pub fn of(&self, tensor: &Tensor) -> Result<&Tensor> {
        ensure!(self.by_id.contains_key(&tensor.id), "the loss does not depend on that tensor");
        Ok(&self.by_id[&tensor.id].1)
    }

    /// Moves `parameter` against its gradient, in place: every clone of it sees the change.
    pub fn descend(&self, parameter: &Tensor, rate: f32) -> Result<()> {
        self.stream.blas().axpy(-rate, &self.of(parameter)?.values, &parameter.values)
    }

    /// The accumulator for the gradient of `x`, which starts at zero.
    fn get_accumulator(&mut self, x: &Tensor) -> Result<Tensor> {
        if !self.by_id.contains_key(&x.id) {
            let zeros = self.stream.zeros(x.values.len())?;
            let dx = Tensor::from_buffer(&self.stream, zeros, x.shape, Origin::Leaf);
            self.by_id.insert(x.id, (x.clone(), dx));
        }
        self.of(x).cloned()
    }

    /// Adds the contribution of `dy` to the gradient of each operand of `y`.
    fn propagate(&mut self, y: &Tensor, dy: &Tensor) -> Result<()> {
        let stream = self.stream.clone();
        let blas = stream.blas();
        match &*y.origin {
            Origin::Leaf => {}
            &Origin::Matmul { factor, ref a, ref b, transposed } => {
                let da = self.get_accumulator(a)?;
                let db = self.get_accumulator(b)?;
                let dy = dy.matrix(false);
                blas.gemm(factor, &dy, &b.matrix(!transposed), 1.0, &da.matrix(false))?;
                blas.gemm(factor, &a.matrix(true), &dy, 1.0, &db.matrix(transposed))?;
            }
            Origin::Sum { a, factor, b } => {
                blas.axpy(1.0, &dy.values, &self.get_accumulator(a)?.values)?;
                blas.axpy(*factor, &dy.values, &self.get_accumulator(b)?.values)?;
            }
            Origin::Softmax(x) => {
                let contribution = dy.allocate_result(x.shape, Origin::Leaf)?;
                stream.dnn().softmax_backward(&y.rows()?, &dy.rows()?, &contribution.rows()?)?;
                blas.axpy(1.0, &contribution.values, &self.get_accumulator(x)?.values)?;
            }
            Origin::MeanSquare(x) => {
                // The factor stays on the device, so nothing waits for it.
                let factor = stream.zeros::<f32>(1)?;
                blas.axpy(2.0 / x.values.len() as f32, &dy.values, &factor)?;
                blas.axpy(&factor, &x.values, &self.get_accumulator(x)?.values)?;
            }
        }
        Ok(())
    }
}
