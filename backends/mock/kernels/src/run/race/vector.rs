//! Vector clocks that share their structure.
//!
//! When blocks take tickets from one counter, each learns of all before it. Flat clocks would make
//! that quadratic. These are Patricia trees, and a join visits only the paths where two differ.

use std::borrow::Cow;
use std::sync::Arc;

/// A time for each key. A key that was never raised has zero.
#[derive(Clone, Default)]
pub(super) struct VectorClock(Option<Arc<Node>>);

enum Node {
    Leaf {
        key: u64,
        time: u32,
    },
    /// The keys below agree with `prefix` above `bit`, which chooses between the children.
    Branch {
        prefix: u64,
        bit: u64,
        children: [Arc<Node>; 2],
    },
}

impl VectorClock {
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn get(&self, wanted: u64) -> u32 {
        let Some(mut node) = self.0.as_deref() else { return 0 };
        loop {
            match node {
                Node::Leaf { key, time } => return if *key == wanted { *time } else { 0 },
                Node::Branch { bit, children, .. } => node = &children[side(wanted, *bit)],
            }
        }
    }

    pub fn raise(&mut self, key: u64, time: u32) {
        if self.get(key) < time {
            self.join(&Self(Some(Arc::new(Node::Leaf { key, time }))));
        }
    }

    /// Takes the later time for each key.
    pub fn join(&mut self, other: &Self) {
        if let Some(theirs) = &other.0 {
            self.0 = Some(
                self.0
                    .as_ref()
                    .map_or_else(|| theirs.clone(), |ours| join(ours, theirs).into_owned()),
            );
        }
    }
}

impl Node {
    /// Its prefix and its bit, which is zero for a leaf.
    fn extent(&self) -> (u64, u64) {
        match *self {
            Self::Leaf { key, .. } => (key, 0),
            Self::Branch { prefix, bit, .. } => (prefix, bit),
        }
    }
}

fn side(key: u64, bit: u64) -> usize {
    usize::from(key & bit != 0)
}

fn above(key: u64, bit: u64) -> u64 {
    key & !(bit | (bit - 1))
}

/// Returns one of its arguments where it can, so that later joins find them shared. It is
/// borrowed, since reference counting would otherwise take most of the time.
fn join<'a>(a: &'a Arc<Node>, b: &'a Arc<Node>) -> Cow<'a, Arc<Node>> {
    if Arc::ptr_eq(a, b) {
        return Cow::Borrowed(a);
    }
    let (a, b) = if a.extent().1 >= b.extent().1 { (a, b) } else { (b, a) };
    let ((prefix, bit), (other, other_bit)) = (a.extent(), b.extent());
    let children = match (&**a, &**b) {
        (Node::Leaf { time: ours, .. }, Node::Leaf { time: theirs, .. }) if prefix == other => {
            return Cow::Borrowed(if ours > theirs { a } else { b });
        }
        (Node::Branch { children: ours, .. }, Node::Branch { children: theirs, .. })
            if (prefix, bit) == (other, other_bit) =>
        {
            [0, 1].map(|side| join(&ours[side], &theirs[side]))
        }
        (Node::Branch { children, .. }, _) if bit > other_bit && above(other, bit) == prefix => {
            let side = side(other, bit);
            let mut joined = children.each_ref().map(Cow::Borrowed);
            joined[side] = join(&children[side], b);
            joined
        }
        _ => {
            let bit = 1 << (prefix ^ other).ilog2();
            let children = if prefix & bit == 0 { [a, b] } else { [b, a] }.map(Arc::clone);
            return Cow::Owned(Arc::new(Node::Branch {
                prefix: above(prefix, bit),
                bit,
                children,
            }));
        }
    };
    let is_same = |node: &&Arc<Node>| match &***node {
        Node::Branch { children: old, .. } => {
            old.iter().zip(&children).all(|(x, y)| Arc::ptr_eq(x, y))
        }
        Node::Leaf { .. } => false,
    };
    [b, a].into_iter().find(is_same).map(Cow::Borrowed).unwrap_or_else(|| {
        Cow::Owned(Arc::new(Node::Branch { prefix, bit, children: children.map(Cow::into_owned) }))
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn it_agrees_with_a_plain_map() {
        let mut random = fastrand::Rng::with_seed(1);
        let keys: Vec<u64> = (0..60).map(|_| random.u64(..) >> random.u32(..64)).collect();
        let mut clocks = vec![(VectorClock::default(), BTreeMap::<u64, u32>::new()); 6];
        for step in 0..3000 {
            let mut from = clocks[random.usize(..6)].clone();
            let (key, time) = (keys[random.usize(..60)], random.u32(..=step));
            from.0.raise(key, time);
            let (clock, map) = &mut clocks[random.usize(..6)];
            clock.join(&from.0);
            for (key, time) in from.1.into_iter().chain([(key, time)]) {
                map.insert(key, time.max(map.get(&key).copied().unwrap_or(0)));
            }
            assert!(keys.iter().all(|key| clock.get(*key) == map.get(key).copied().unwrap_or(0)));
        }
    }
}
