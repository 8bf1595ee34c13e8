//! Reaching another device's memory.

use std::panic::Location;

use super::copy::{self, Shape};
use crate::basics::{Error, ErrorKind, Result, ensure, process};
use crate::engine::trace::Scope;
use crate::engine::{ClaimHolder, PeerRoute, Route};
use crate::handles::{Device, Stream};

/// Large enough to cross pages, and to use the copy engine that real transfers do.
const SELF_CHECK_WORDS: u32 = 64 << 10;

impl Device {
    /// Whether the driver offers this device direct access to `peer`'s memory.
    pub fn can_access_peer(&self, peer: &Self) -> Result<bool> {
        if self == peer || !self.context().shares_backend(peer.context()) {
            return Ok(false);
        }
        self.context().call(|device| device.can_access_peer(&*peer.context().native))
    }

    /// How copies on this device's streams reach `peer`.
    ///
    /// The first call, or the first such copy, [enables peer access](Self::enable_peer_access) if it
    /// can, and waits for its self-check.
    ///
    /// ```
    /// # use corral_gpu::{Device, PeerRoute};
    /// let first = Device::open("mock:0")?;
    /// let second = Device::open("mock:1")?;
    /// let here = first.stream()?;
    /// let there = second.stream()?;
    /// let near = here.zeros::<u8>(3)?;
    /// here.copy(&there.upload(&[1, 2, 3])?, &near)?;
    /// assert_eq!(here.download(&near)?, [1, 2, 3]);
    /// assert_eq!(first.peer_route(&second)?, PeerRoute::Direct);
    /// # Ok::<(), corral_gpu::Error>(())
    /// ```
    pub fn peer_route(&self, peer: &Self) -> Result<PeerRoute> {
        self.context().health.check()?;
        match self.get_route(peer) {
            Some(Route::Known(route)) => Ok(route),
            Some(Route::Changing(_)) => {
                Ok(make_staged_route("another thread is setting up peer access"))
            }
            None => match self.enable_peer_access(peer) {
                Ok(()) => Ok(PeerRoute::Direct),
                Err(error) if error.kind() == ErrorKind::Unsupported => {
                    Ok(make_staged_route(error))
                }
                Err(error) => Err(error),
            },
        }
    }

    /// Gives this device direct access to `peer`'s memory; not the other way round.
    ///
    /// Some systems corrupt peer transfers silently, so a pattern is copied each way first. If
    /// there is no path, or those copies fail or differ, this fails with `Unsupported`, and copies
    /// are staged.
    pub fn enable_peer_access(&self, peer: &Self) -> Result<()> {
        self.change_route(peer, true, |_| {
            if !self.can_access_peer(peer)? {
                return Ok(make_staged_route(format_args!(
                    "there is no direct path from {self} to {peer}"
                )));
            }
            // These come first, since HIP crashes in creating a stream once a peer mapping has failed.
            let local_stream = self.internal_stream()?;
            let peer_stream = peer.internal_stream()?;
            let check_result = self
                .set_peer_access(peer, true)
                .and_then(|()| check_peer_copies(&local_stream, &peer_stream));
            let Err(error) = check_result else { return Ok(PeerRoute::Direct) };
            // With access left on, the driver would map every later allocation of the peer, and fail
            // in the same way.
            let disabled = self.set_peer_access(peer, false);
            self.context().health.check()?;
            peer.context().health.check()?;
            disabled?;
            Ok(make_staged_route(format_args!(
                "direct copies between {self} and {peer} failed a self-check: {error}"
            )))
        })
        .and_then(|route| match route {
            PeerRoute::Direct => Ok(()),
            PeerRoute::Staged { reason } => Err(Error::new(ErrorKind::Unsupported, reason)),
        })
    }

    /// Waits for this device's work, then ends its access to `peer`'s memory. Copies are staged from
    /// then on, and launches and replays that name the peer's buffers fail.
    pub fn disable_peer_access(&self, peer: &Self) -> Result<()> {
        let disable = |was_direct| {
            if was_direct {
                // A submission that has passed its check holds its queue's lock.
                self.resources()
                    .streams
                    .list_streams()
                    .iter()
                    .for_each(|stream| drop(stream.queue.lock()));
                let _scope = Scope::call("disable peer access", None);
                self.context().get_submitted_frontier().wait()?;
                self.set_peer_access(peer, false)?;
            }
            Ok(make_staged_route("peer access was disabled"))
        };
        self.change_route(peer, false, disable).map(drop)
    }

    fn get_route(&self, peer: &Self) -> Option<Route> {
        self.resources().routes.lock().get(&peer.context().id).cloned()
    }

    /// Serializes route changes. `decide` receives whether the route was direct. If `keep_direct`
    /// is set, a direct route is not changed, since other threads may depend on it.
    fn change_route(
        &self,
        peer: &Self,
        keep_direct: bool,
        decide: impl FnOnce(bool) -> Result<PeerRoute>,
    ) -> Result<PeerRoute> {
        self.context().health.check()?;
        ensure!(self != peer, InvalidArgument, "{self} is not its own peer");
        let routes = &self.resources().routes;
        let key = peer.context().id;
        let mut backoff = process::Backoff::default();
        let previous_route = loop {
            let mut routes = routes.lock();
            match routes.get(&key) {
                Some(Route::Known(PeerRoute::Direct)) if keep_direct => {
                    return Ok(PeerRoute::Direct);
                }
                Some(Route::Changing(_)) => drop(routes),
                _ => break routes.insert(key, Route::Changing(ClaimHolder::this_thread())),
            }
            std::thread::sleep(backoff.next_delay());
        };
        let decided = decide(matches!(previous_route, Some(Route::Known(PeerRoute::Direct))));
        match decided.clone().ok().map(Route::Known).or(previous_route) {
            Some(route) => routes.lock().insert(key, route),
            None => routes.lock().remove(&key),
        };
        decided
    }

    fn set_peer_access(&self, peer: &Self, enabled: bool) -> Result<()> {
        // SAFETY: the peer is of this backend, and no queued work relies on access being taken away.
        let set = |device: &dyn crate::backend::Device| unsafe {
            device.set_peer_access(&*peer.context().native, enabled)
        };
        self.context().call(set)
    }
}

/// Copies a pattern in each direction between two devices, on `local_stream`.
fn check_peer_copies(local_stream: &Stream, peer_stream: &Stream) -> Result<()> {
    let pattern: Vec<u32> = (1..=SELF_CHECK_WORDS).map(|i| i.wrapping_mul(0x9e37_79b1)).collect();
    for (from, to) in [(local_stream, peer_stream), (peer_stream, local_stream)] {
        let source = from.upload(&pattern)?;
        let destination = to.zeros::<u32>(pattern.len())?;
        let shape = Shape::contiguous(source.span.len);
        let step =
            copy::create_copy_step(&source.span, &destination.span, shape, Location::caller());
        local_stream.engine().submit_all(&[step])?;
        let is_intact = to.download(&destination)? == pattern;
        ensure!(is_intact, Unsupported, "the copy to {} changed the data", to.device());
    }
    Ok(())
}

fn make_staged_route(reason: impl std::fmt::Display) -> PeerRoute {
    PeerRoute::Staged { reason: reason.to_string() }
}
