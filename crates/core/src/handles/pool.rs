use std::fmt;
use std::sync::Arc;

use crate::basics::Result;
use crate::engine::{Cache, PoolStats};
use crate::handles::Device;

/// A cache of one device's memory.
///
/// Dropped buffers go back to their pool, and are reused at once on the stream that allocated them.
/// When the device runs out, every pool's cache is released before an allocation fails.
///
/// ```
/// # use corral_gpu::Device;
/// let device = Device::open("mock")?;
/// let pool = device.create_pool();
/// let stream = device.stream()?.with_pool(&pool)?;
///
/// let first = stream.zeros::<u8>(1024)?.address();
/// assert_eq!(stream.zeros::<u8>(1024)?.address(), first);
/// assert_eq!(pool.stats().driver_allocations, 1);
///
/// pool.trim()?;
/// assert_eq!(pool.stats().reserved, 0);
/// # Ok::<(), corral_gpu::Error>(())
/// ```
#[derive(Clone)]
pub struct Pool {
    pub(crate) cache: Arc<Cache>,
    pub(crate) device: Device,
}

impl Pool {
    /// The device whose memory this is.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The current statistics.
    pub fn stats(&self) -> PoolStats {
        self.cache.stats()
    }

    /// Bounds what the pool may reserve from now on. Passing it gives
    /// [`OutOfMemory`](crate::ErrorKind::OutOfMemory).
    pub fn set_limit(&self, bytes: Option<usize>) {
        self.cache.set_limit(bytes);
    }

    /// With caching off, each new buffer is one driver allocation of its exact size, so that vendors'
    /// sanitizers see overruns. `CORRAL_POOL=off` starts every pool that way.
    pub fn set_caching(&self, caching: bool) {
        self.cache.set_caching(caching);
    }

    /// Gives unused memory back to the driver, waiting for the work that still touches it.
    ///
    /// Freeing waits for the whole device. So if a collective is still waiting for other ranks after a
    /// few seconds, this fails with [`Busy`](crate::ErrorKind::Busy).
    pub fn trim(&self) -> Result<()> {
        self.cache.trim()?;
        self.cache.context.collect_all();
        Ok(())
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").field("device", &self.device).field("stats", &self.stats()).finish()
    }
}
