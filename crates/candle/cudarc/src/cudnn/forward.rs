//! Runs a convolution.

use corral_gpu::{Buffer, Epilogue, Error, Expr, NdTensor};

use super::sys::cudnnConvolutionFwdAlgo_t::{self, CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM};
use super::{
    ConvDescriptor, CudnnDataType, CudnnError, FilterDescriptor, Strided, TensorDescriptor,
};
use crate::cublas::view_as_dtype;
use crate::driver::{DevicePtr, DevicePtrMut};
use crate::error::make_invalid_error;

/// A forward convolution. The input and the output have one type.
#[derive(Debug)]
pub struct ConvForward<'a, X, C> {
    /// Its padding, stride and dilation.
    pub conv: &'a ConvDescriptor<C>,
    /// Its input.
    pub x: &'a TensorDescriptor<X>,
    /// Its filter.
    pub w: &'a FilterDescriptor<X>,
    /// Its output.
    pub y: &'a TensorDescriptor<X>,
}

impl<X: CudnnDataType, C> ConvForward<'_, X, C> {
    /// Returns a fixed algorithm, because Corral selects one at launch.
    pub fn pick_algorithm(&self) -> Result<cudnnConvolutionFwdAlgo_t, CudnnError> {
        Ok(CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM)
    }

    /// Zero, since Corral has a workspace of its own.
    pub fn get_workspace_size(
        &self,
        _algo: cudnnConvolutionFwdAlgo_t,
    ) -> Result<usize, CudnnError> {
        Ok(0)
    }

    /// `y = alpha * convolution(src, filter) + beta * y`.
    ///
    /// # Safety
    ///
    /// There are no requirements. The function is `unsafe` to match cudarc.
    pub unsafe fn launch<Workspace, Src, Filter, Dst>(
        &self,
        _algo: cudnnConvolutionFwdAlgo_t,
        _workspace: Option<&mut Workspace>,
        (alpha, beta): (X, X),
        src: &Src,
        filter: &Filter,
        y: &mut Dst,
    ) -> Result<(), CudnnError>
    where
        Workspace: DevicePtrMut<u8>,
        Src: DevicePtr<X>,
        Filter: DevicePtr<X>,
        Dst: DevicePtrMut<X>,
    {
        let view = |bytes: &Buffer<u8>, layout: Strided| -> Result<NdTensor, Error> {
            NdTensor::strided(view_as_dtype(bytes, X::DTYPE)?, &layout.shape, &layout.strides)
        };
        let x = view(src.bytes(), self.x.0)?;
        let w = view(filter.bytes(), self.w.0)?;
        let y = view(y.bytes(), self.y.0)?;
        // Corral would infer a grouped convolution from different channel counts.
        if x.shape()[1] != w.shape()[1] {
            let message = format!("channel counts differ: x={:?}, w={:?}", x.shape(), w.shape());
            return Err(make_invalid_error(message).into());
        }
        // `Epilogue`'s own alpha and beta are f32, which would round those of an f64 call.
        let [sum, old_output] = Expr::inputs();
        let epilogue = match [alpha, beta].map(X::to_scalar) {
            [1.0, 0.0] => Epilogue::default(),
            [alpha, 0.0] => Epilogue::default().with_function(sum * alpha, &[]),
            [alpha, beta] => {
                Epilogue::default().with_function(sum * alpha + old_output * beta, &[&y])
            }
        };
        let ConvDescriptor { cudnn, window, .. } = self.conv;
        Ok(cudnn
            .0
            .queue
            .submit(|stream| stream.ops().convolution(window, &x, &w, &epilogue, &y))?)
    }
}
