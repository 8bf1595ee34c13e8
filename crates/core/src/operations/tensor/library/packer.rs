//! Lowers strided tensors to the packed 4-D ones that a DNN library takes.

use smallvec::SmallVec;

use crate::backend::descriptors::Layout;
use crate::backend::dnn::Tensor;
use crate::basics::{DType, Result};
use crate::handles::DynBuffer;
use crate::operations::NdTensor;
use crate::operations::tensor::validate::is_float_type;

/// Describes a call's operands in one layout. A method returns `None` for an operand that the
/// library cannot take.
pub(crate) struct Packer<'a> {
    /// The operand whose rank and type the others are given.
    main: &'a NdTensor,
    layout: Layout,
    buffers: SmallVec<&'a DynBuffer, 8>,
}

impl<'a> Packer<'a> {
    pub(super) fn new(main: &'a NdTensor, layout: Layout) -> Self {
        Self { main, layout, buffers: SmallVec::new() }
    }

    /// An operand of the call's type. Missing dimensions are added in front, up to the call's rank,
    /// and then behind.
    pub(crate) fn pack(&mut self, tensor: &'a NdTensor) -> Option<Tensor> {
        self.pack_as(tensor, self.main.dtype())
    }

    /// As [`pack`](Self::pack), for an operand that must not be broadcast.
    pub(crate) fn pack_full(&mut self, tensor: &'a NdTensor) -> Option<Tensor> {
        self.pack(tensor).filter(|_| tensor.element_count() == self.main.element_count())
    }

    pub(crate) fn pack_as(&mut self, tensor: &'a NdTensor, dtype: DType) -> Option<Tensor> {
        let rank = self.main.rank();
        if rank > 4
            || tensor.dtype() != dtype
            || !is_float_type(dtype)
            || tensor.element_count() == 0
        {
            return None;
        }
        let shape = [0, 1, 2, 3]
            .map(|axis| if axis < rank { tensor.get_broadcast_extent(rank, axis) } else { 1 });
        let packed = Tensor { address: tensor.span().address(), dtype, shape, layout: self.layout };
        let has_stride = |axis: usize| {
            shape[axis] == 1 || tensor.get_broadcast_stride(rank, axis) == packed.strides()[axis]
        };
        self.buffers.push(tensor.buffer());
        (0..rank).all(has_stride).then_some(packed)
    }

    /// The buffer of a tensor that this has returned.
    pub(super) fn get_buffer(&self, tensor: &Tensor) -> &'a DynBuffer {
        let mut buffers = self.buffers.iter();
        let found = buffers.find(|buffer| buffer.bytes().span.region() == tensor.region());
        found.expect("every operand of a call is packed")
    }
}

/// `buffer` with the shape and layout of `tensor`.
pub(super) fn create_view(buffer: impl Into<DynBuffer>, tensor: &Tensor) -> Result<NdTensor> {
    NdTensor::strided(buffer, &tensor.shape, &tensor.strides())
}
