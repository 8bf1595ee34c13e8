//! A list that nearly always has at most one element.
//!
//! Unlike a `SmallVec` it can be matched on, so the paths of a launch test one tag and run no loop.

use std::ops::{Deref, DerefMut};

#[derive(Clone, Debug, Default)]
#[repr(usize)] // A tag hidden in the vector would have to be decoded.
pub(super) enum InlineList<T> {
    #[default]
    None,
    One(T),
    /// Any length: a list that has grown keeps its capacity.
    Many(Vec<T>),
}

impl<T> InlineList<T> {
    #[inline]
    pub(super) fn clear(&mut self) {
        match self {
            Self::None => {}
            Self::One(_) => *self = Self::None,
            Self::Many(elements) => elements.clear(),
        }
    }

    pub(super) fn insert(&mut self, index: usize, value: T) {
        match self {
            Self::None => *self = Self::One(value),
            _ => self.as_vec().insert(index, value),
        }
    }

    pub(super) fn retain(&mut self, mut predicate: impl FnMut(&T) -> bool) {
        match self {
            Self::One(element) if !predicate(element) => *self = Self::None,
            Self::Many(elements) => elements.retain(predicate),
            _ => {}
        }
    }

    fn as_vec(&mut self) -> &mut Vec<T> {
        *self = Self::Many(match std::mem::take(self) {
            Self::None => Vec::new(),
            Self::One(element) => vec![element],
            Self::Many(elements) => elements,
        });
        let Self::Many(elements) = self else { unreachable!("the variant was set to Many above") };
        elements
    }
}

impl<T> Deref for InlineList<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        match self {
            Self::None => &[],
            Self::One(element) => std::slice::from_ref(element),
            Self::Many(elements) => elements,
        }
    }
}

impl<T> DerefMut for InlineList<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        match self {
            Self::None => &mut [],
            Self::One(element) => std::slice::from_mut(element),
            Self::Many(elements) => elements,
        }
    }
}

impl<T: PartialEq> PartialEq for InlineList<T> {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}
