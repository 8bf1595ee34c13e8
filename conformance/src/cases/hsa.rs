//! The part of HSA that every backend's API has: dma-buf export. The rest is ROCm's own API, so the
//! `corral-conformance` program adds its cases.

use super::prelude::*;

pub fn register(group: &mut Group<'_>) {
    add!(group.once: dma_buf_export);
}

#[cfg(not(unix))]
fn dma_buf_export(_: &Context) -> Outcome {
    Err(Stop::Lacks("a system with dma-bufs".into()))
}

#[cfg(unix)]
fn dma_buf_export(cx: &Context) -> Outcome {
    cx.require(Capability::DmaBuf)?;
    let buffer = cx.device.shareable::<u32>(4096)?;
    let data = pattern(4096, 1);
    cx.stream.upload_into(&data, &buffer)?;
    // SAFETY: the memory is never accessed through the descriptors.
    let (full_export, view_export) = unsafe {
        assert_error(cx.stream.zeros::<u8>(4)?.export_dma_buf(), InvalidArgument, &["shareable"])?;
        (buffer.export_dma_buf()?, buffer.view(1024..2048)?.export_dma_buf()?)
    };
    assert_equal(view_export.offset, full_export.offset + 4096)?;
    // Each is a descriptor of its own, and closing one harms neither the buffer nor the other.
    drop(full_export);
    cx.assert_buffer_eq(&buffer, &data)?;
    drop(buffer);
    cx.synchronize()?;
    std::fs::File::from(view_export.fd).metadata()?;
    Ok(())
}
