//! BLAS and DNN handles.

use corral_gpu::backend::{Blas, Dnn, Origin, Region, blas, dnn};
use corral_gpu::{RawHandle, Result};

use super::get_fault;
use crate::fault::Fault;

pub struct FaultyBlas(pub Box<dyn Blas>);

// SAFETY: see the note in `wrappers`.
unsafe impl Blas for FaultyBlas {
    unsafe fn plan(&mut self, call: &blas::Call) -> Result<blas::Plan> {
        // SAFETY: passed on from the caller.
        unsafe { self.0.plan(call) }
    }

    unsafe fn run(&mut self, call: &blas::Call, space: Region, origin: &Origin<'_>) -> Result<()> {
        let mut call = *call;
        match (get_fault(), &mut call.op) {
            (Fault::Blas(change), op) => change(op),
            (Fault::Gemm(change), blas::Op::Gemm(gemm)) => change(gemm),
            (Fault::Matmul(change), blas::Op::Matmul(matmul)) => change(matmul),
            _ => {}
        }
        // SAFETY: passed on from the caller.
        unsafe { self.0.run(&call, space, origin) }
    }

    fn raw(&mut self) -> Result<RawHandle> {
        self.0.raw()
    }
}

pub struct FaultyDnn(pub Box<dyn Dnn>);

fn translate(mut call: dnn::Call) -> dnn::Call {
    if let Fault::Dnn(change) = get_fault() {
        change(&mut call.op);
    }
    call
}

// SAFETY: see the note in `wrappers`.
unsafe impl Dnn for FaultyDnn {
    unsafe fn plan(
        &mut self,
        call: &dnn::Call,
        reference: &dyn dnn::Reference,
    ) -> Result<dnn::Plan> {
        // SAFETY: passed on from the caller.
        unsafe { self.0.plan(&translate(*call), reference) }
    }

    unsafe fn run(&mut self, call: &dnn::Call, space: Region, origin: &Origin<'_>) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { self.0.run(&translate(*call), space, origin) }
    }

    fn raw(&mut self) -> Result<RawHandle> {
        self.0.raw()
    }
}
