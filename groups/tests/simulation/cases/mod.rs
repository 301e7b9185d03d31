//! Single stories on a calm network. The model checks each of their steps too.

mod attacks;
mod forks;
mod membership;
mod votes;

use std::time::Duration;

const MINUTE: Duration = Duration::from_mins(1);
const HOUR: Duration = Duration::from_hours(1);

const ANN: usize = 0;
const BOB: usize = 1;
const CAT: usize = 2;
const DAN: usize = 3;
