//! Block reuse and out-of-memory handling.

use corral_gpu::mock::{Call, Mock};
use corral_gpu::{Buffer, ErrorKind, Result};

use crate::{Fixture, count_calls};

const MIB: usize = 1 << 20;

#[test]
fn a_block_is_reused_at_once_on_its_stream_with_no_call() -> Result<()> {
    let fixture = Fixture::new();
    let [stream] = fixture.streams();
    let _hold = fixture.mock.hold(&stream)?;
    let address = stream.zeros::<u8>(MIB)?.address();
    assert_eq!(
        fixture.record_calls(|| stream.alloc::<u8>(MIB).map(|x| assert_eq!(x.address(), address))),
        []
    );
    Ok(())
}

#[test]
fn a_block_busy_on_another_stream_is_taken_last_and_waited_for() -> Result<()> {
    let fixture = Fixture::new();
    let [a, b] = fixture.streams();
    fixture.device.pool().set_limit(Some(4 * MIB));
    let hold = fixture.mock.hold(&b)?;
    let busy = a.alloc::<u8>(2 * MIB)?;
    b.fill(&busy, 1)?;
    let address = busy.address();
    drop(busy);

    let second = a.alloc::<u8>(2 * MIB)?;
    let third = a.alloc::<u8>(2 * MIB)?;
    assert_ne!(second.address(), address);
    assert_eq!(third.address(), address);
    assert_eq!(count_calls(&fixture.record_calls(|| a.fill(&third, 2)), Call::Wait), 1);
    hold.release();
    assert_eq!(a.download(&third.view(..1)?)?, [2]);
    Ok(())
}

#[test]
fn out_of_memory_releases_every_pools_cache_first() -> Result<()> {
    let fixture = Fixture::with(Mock::builder().with_memory(8 << 20));
    let [stream] = fixture.streams();
    stream.with_pool(&fixture.device.create_pool())?.zeros::<u8>(2 * MIB)?;
    stream.scratch(4 * MIB)?;
    let all = stream.alloc::<u8>(8 * MIB)?;

    let error = stream.alloc::<u8>(MIB).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutOfMemory);
    assert!(
        error.to_string().contains("1048576 bytes") && error.to_string().contains("8388608 in use"),
        "{error}"
    );
    drop((all, stream));
    fixture.finish();
    Ok(())
}

#[test]
fn oversized_allocations_are_errors() {
    let fixture = Fixture::new();
    let [stream] = fixture.streams();
    for len in [usize::MAX, usize::MAX / 4, usize::MAX / 4 - 70, 1 << 50] {
        assert_eq!(
            stream.alloc_aligned::<u32>(len, 4096).unwrap_err().kind(),
            ErrorKind::OutOfMemory
        );
        assert_eq!(
            fixture.device.shareable::<u32>(len).unwrap_err().kind(),
            ErrorKind::OutOfMemory
        );
    }
    assert_eq!(stream.alloc::<()>(1).unwrap_err().kind(), ErrorKind::InvalidArgument);
}

#[test]
fn without_caching_each_buffer_is_its_own_exact_allocation() -> Result<()> {
    let fixture = Fixture::new();
    let [stream] = fixture.streams();
    fixture.device.pool().set_caching(false);
    let (buffers, log) = fixture.mock.log(|| [3, 5].map(|len| stream.alloc::<u8>(len)));
    let _: Vec<Buffer<u8>> = buffers.into_iter().collect::<Result<_>>()?;
    assert_eq!(
        log.iter().map(|entry| (entry.call, entry.bytes)).collect::<Vec<_>>(),
        [(Call::Allocate, 3), (Call::Allocate, 5)]
    );
    Ok(())
}

#[test]
fn the_pool_works_after_a_peer_reading_a_block_is_lost() -> Result<()> {
    let fixture = Fixture::new();
    let peer = fixture.mock.open("1")?;
    let local_stream = fixture.device.stream()?;
    let peer_stream = peer.stream()?;
    peer.enable_peer_access(&fixture.device)?;
    let x = local_stream.zeros::<u8>(256)?;
    let y = peer_stream.alloc::<u8>(256)?;
    let _hold = fixture.mock.hold(&peer_stream)?;
    peer_stream.copy(&x, &y)?;
    drop(x);
    fixture.mock.lose_device(1)?;
    assert!(peer_stream.synchronize().is_err());
    fixture.device.pool().trim()?;
    assert_eq!(local_stream.download(&local_stream.upload(&[7u8; 256])?)?, [7; 256]);
    Ok(())
}
