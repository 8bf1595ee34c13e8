//! The stream that code uses when it is not handed one.

use std::cell::RefCell;
use std::mem::DropGuard;

use crate::basics::{Result, StreamOptions};
use crate::engine::StreamOwner;
use crate::handles::{Device, Stream};

thread_local! {
    /// The open scopes of this thread, innermost last.
    static SCOPES: RefCell<Vec<Stream>> = const { RefCell::new(Vec::new()) };
}

impl Device {
    /// This thread's stream for this device: that of the innermost [`Stream::scope`], or else the
    /// device's default stream, which all threads share.
    pub fn current_stream(&self) -> Result<Stream> {
        let scoped = SCOPES.try_with(|scopes| {
            scopes.borrow().iter().rev().find(|stream| stream.device == *self).cloned()
        });
        if let Ok(Some(stream)) = scoped {
            return Ok(stream);
        }
        let default = &self.resources().default_stream;
        let lease = match default.get() {
            Some(lease) => lease,
            None => {
                let new_lease = self.lease(&StreamOptions::default(), StreamOwner::Corral)?;
                default.get_or_init(|| new_lease)
            }
        };
        Ok(Stream::new(self, lease.clone()))
    }
}

impl Stream {
    /// Runs `body` with this handle as its device's [current stream](Device::current_stream) on this
    /// thread. With a recording handle, code that knows nothing of graphs is captured.
    ///
    /// ```
    /// # use corral_gpu::Device;
    /// let device = Device::open("mock")?;
    /// let stream = device.stream()?;
    /// assert_eq!(stream.scope(|| device.current_stream())?, stream);
    /// assert_ne!(device.current_stream()?, stream);
    /// # Ok::<(), corral_gpu::Error>(())
    /// ```
    pub fn scope<R>(&self, body: impl FnOnce() -> R) -> R {
        _ = SCOPES.try_with(|scopes| scopes.borrow_mut().push(self.clone()));
        let _pop =
            DropGuard::new((), |()| drop(SCOPES.try_with(|scopes| scopes.borrow_mut().pop())));
        body()
    }
}
