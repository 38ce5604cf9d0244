//! Merges two batches of an arrangement, on threads of the lowest priority if they are large.
//!
//! The spine gives a merge fuel with each change that arrives, and counts on its being done once it has had a unit
//! for each update. A large merge lets the first half of its fuel go unused, while a background thread works on it.
//! If the machine had no time to spare for that, the worker takes it back and works twice as fast.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Weak};
use std::time::Duration;

use crossbeam_channel::{Sender, unbounded};
use differential_dataflow::trace::implementations::ord_neu::val_batch::OrdValMerger;
use differential_dataflow::trace::implementations::spine_fueled::{Merger, SpineBatch};
use parking_lot::Mutex;
use tidewell_types::contain_panic;
use timely::progress::Antichain;
use timely::progress::frontier::AntichainRef;

use super::batch::{Batch, Columns, Diff};
use super::chunk::Time;
use crate::resources::{Resources, run_only_when_idle};

/// A merge of fewer updates is not worth handing over.
const LARGE_UPDATES: usize = 1 << 12;
/// Background merges take turns of this many updates.
const TURN_UPDATES: isize = 1 << 11;
/// A thread that has not ended its turn by then is getting no time, so the worker starts the merge again.
const RECALL_TIMEOUT: Duration = Duration::from_millis(2);

type Progress<T, R> = OrdValMerger<Columns<T, R>>;

pub struct BatchMerger<T: Time, R: Diff> {
    /// `None` until it starts, and while it is in the background.
    progress: Option<Progress<T, R>>,
    background: Option<Arc<Job<T, R>>>,
    since: Antichain<T>,
    /// The fuel that may yet go unused.
    slack: isize,
    /// The updates that it merges for each unit of fuel.
    pace: isize,
}

struct Job<T: Time, R: Diff> {
    inputs: [Batch<T, R>; 2],
    progress: Mutex<Option<Progress<T, R>>>,
    /// It is done, or the worker wants it back.
    is_over: AtomicBool,
    account: Arc<Resources>,
}

trait TakesTurns: Send + Sync {
    /// Says whether it needs another.
    fn take_turn(&self) -> bool;
}

static JOBS: LazyLock<Sender<Weak<dyn TakesTurns>>> = LazyLock::new(|| {
    let (sender, jobs) = unbounded::<Weak<dyn TakesTurns>>();
    for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
        let (again, jobs) = (sender.clone(), jobs.clone());
        // With no thread, or after a panic, the workers do the merge.
        drop(tidewell_storage::background::spawn("merges", move || {
            run_only_when_idle();
            for job in jobs {
                let turn = || Ok(job.upgrade().is_some_and(|job| job.take_turn()));
                if contain_panic(turn).unwrap_or(false) {
                    drop(again.send(job));
                }
            }
        }));
    }
    sender
});

impl<T: Time, R: Diff> TakesTurns for Job<T, R> {
    fn take_turn(&self) -> bool {
        if self.is_over.load(Relaxed) {
            return false;
        }
        let (mut slot, mut fuel, [one, other]) = (self.progress.lock(), TURN_UPDATES, &self.inputs);
        let Some(mut progress) = slot.take() else { return false };
        self.account.charging(|| progress.work(one, other, &mut fuel));
        *slot = Some(progress);
        drop(slot);
        !self.is_over.fetch_or(fuel > 0, Relaxed) && fuel <= 0
    }
}

impl<T: Time, R: Diff> BatchMerger<T, R> {
    fn start(&self, one: &Batch<T, R>, other: &Batch<T, R>) -> Progress<T, R> {
        Merger::new(&**one, &**other, self.since.borrow())
    }
}

impl<T: Time, R: Diff> Merger<Batch<T, R>> for BatchMerger<T, R> {
    fn new(one: &Batch<T, R>, other: &Batch<T, R>, since: AntichainRef<T>) -> Self {
        let updates = SpineBatch::len(one) + SpineBatch::len(other);
        let slack = if updates >= LARGE_UPDATES { updates as isize / 2 } else { 0 };
        Self { progress: None, background: None, since: since.to_owned(), slack, pace: 1 }
    }

    fn work(&mut self, one: &Batch<T, R>, other: &Batch<T, R>, fuel: &mut isize) {
        self.slack = self.slack.saturating_sub(*fuel);
        if self.slack > 0
            && self.progress.is_none()
            && self.background.is_none()
            && let Some(account) = Resources::being_charged()
        {
            let (inputs, progress) = ([one.clone(), other.clone()], Some(self.start(one, other)));
            let job =
                Job { inputs, progress: Mutex::new(progress), is_over: false.into(), account };
            let job = Arc::new(job);
            drop(JOBS.send(Arc::<Job<T, R>>::downgrade(&job)));
            (self.background, self.pace) = (Some(job), 2);
        }
        if let Some(job) =
            self.background.take_if(|job| self.slack <= 0 || job.is_over.load(Relaxed))
        {
            job.is_over.store(true, Relaxed);
            self.progress = job.progress.try_lock_for(RECALL_TIMEOUT).and_then(|mut it| it.take());
        }
        if self.background.is_some() {
            *fuel = 0;
            return;
        }
        let mut progress = self.progress.take().unwrap_or_else(|| self.start(one, other));
        *fuel = fuel.saturating_mul(self.pace);
        progress.work(one, other, fuel);
        self.progress = Some(progress);
    }

    fn done(self) -> Option<Batch<T, R>> {
        self.progress.expect("only the worker's own work ends a merge").done().map(Batch::from)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pack::Packer;
    use crate::reader::Reader;
    use crate::resources::Settings;
    use crate::sort::sorted;

    #[test]
    fn a_large_merge_ends_within_its_fuel_whoever_does_it() {
        const ROWS: u32 = 20_000;
        let resources = Arc::new(Resources::new(Settings::default(), Default::default()));
        let batch = |time: u64, step, diff| {
            let mut packer = Packer::new(time, 1);
            (0..ROWS).step_by(step).for_each(|key| packer.push(&key.to_be_bytes(), &[], diff));
            sorted(packer.finish()).unwrap()
        };
        let (one, other): (Batch, Batch) = (batch(1, 1, 1), batch(2, 4, -1));
        for (portion, is_left_alone) in [(100, true), (100, false), (9000, false), (1 << 40, false)]
        {
            let mut merger = BatchMerger::new(&one, &other, AntichainRef::new(&[2]));
            let given = (1..).find(|_| {
                let mut fuel = portion;
                resources.charging(|| merger.work(&one, &other, &mut fuel));
                // A thread of the lowest priority may never run, so this one does its work.
                while is_left_alone && merger.background.as_ref().is_some_and(|job| job.take_turn())
                {
                }
                fuel > 0
            });
            assert!((given.unwrap() - 1) * portion <= ROWS as isize * 5 / 4);
            assert_eq!(merger.pace == 2, portion < 10_000);
            let (mut reader, mut keys) = (Reader::new(Vec::from_iter(merger.done())), Vec::new());
            while let Some((key, _)) = reader.next_key() {
                keys.push(u32::from_be_bytes(key.try_into().unwrap()));
            }
            assert_eq!(keys, Vec::from_iter((0..ROWS).filter(|key| key % 4 != 0)));
        }
    }
}
