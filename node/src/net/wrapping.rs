//! Names for the events of libp2p's handlers, which it exports only as one side of an `Either`.

pub(super) trait Sides {
    type Left;
}

impl<L, R> Sides for either::Either<L, R> {
    type Left = L;
}

pub(super) type LeftOf<T> = <T as Sides>::Left;
