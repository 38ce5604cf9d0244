//! Slows the guessing of passwords, for every protocol.
//!
//! A failure is charged to three allowances, which refill with time: that of the name at the address, that
//! of the address, and that of the name. An attempt learns its outcome only while all three have room, and
//! otherwise waits in a queue. A right password waits as a wrong one does, since a quicker answer would tell
//! a guesser all that it wants. But it is charged nothing, so right ones never hold each other up.
//!
//! The first allowance is the smallest, so one guesser cannot spend the others. The queue takes the names
//! at addresses in turn, so a guesser with many connections gets no more turns than one with one. Nothing
//! here knows which users exist.

use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, Ipv6Addr};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tidewell_types::{Code, Error, Result};
use tokio::sync::oneshot;

/// Of the name at the address, of the address, and of the name.
const ALLOWANCES: [Allowance; 3] = [
    Allowance { at_once: 5, interval: Duration::from_secs(1) },
    Allowance { at_once: 8, interval: Duration::from_millis(500) },
    Allowance { at_once: 8, interval: Duration::from_millis(500) },
];
/// Keys that hash to one slot share it. So memory is fixed, and no flood of keys can evict a record.
const SLOTS: usize = 1 << 14;
/// A quarter of the HTTP connections.
const MAX_WAITING: usize = 500;
const PATIENCE: Duration = Duration::from_secs(20);
const RECHECK_INTERVAL: Duration = Duration::from_millis(100);

struct Allowance {
    at_once: u32,
    /// The time in which one failure is forgotten.
    interval: Duration,
}

pub struct Throttle {
    started: Instant,
    queue: Mutex<Queue>,
}

/// Its times are counted from the throttle's start.
#[derive(Default)]
struct Queue {
    hasher: RandomState,
    /// For each allowance and slot, when all its failures will be forgotten. The first failure allocates it.
    clear_at: Vec<[Duration; 3]>,
    /// In the order of their arrival.
    waiting: Vec<Attempt>,
    served_at: Duration,
}

struct Attempt {
    slots: [usize; 3],
    is_right: bool,
    arrived_at: Duration,
    /// Dropping it turns the attempt away.
    turn: oneshot::Sender<()>,
}

impl Default for Throttle {
    fn default() -> Self {
        Self { started: Instant::now(), queue: Mutex::default() }
    }
}

impl Throttle {
    /// Waits, with no thread, until the client may be told whether it was right. A token has no name.
    pub async fn wait_for_turn(
        &self,
        address: IpAddr,
        name: Option<&str>,
        is_right: bool,
    ) -> Result<()> {
        let mut turn = self.queue.lock().join(address, name, is_right, self.started.elapsed());
        loop {
            if let Ok(outcome) = tokio::time::timeout(RECHECK_INTERVAL, &mut turn).await {
                return outcome.map_err(|_| {
                    let fact = "too many logins have failed for this user, or from this address";
                    Error::new(Code::Overloaded, fact)
                        .with_hint("try again shortly, or use a token".to_owned())
                });
            }
            let (mut queue, now) = (self.queue.lock(), self.started.elapsed());
            if now >= queue.served_at + RECHECK_INTERVAL / 2 {
                queue.serve(now);
            }
        }
    }
}

/// One IPv6 client commonly has a whole /64.
fn network_of(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(v6) => Ipv6Addr::from_bits(v6.to_bits() >> 64 << 64).into(),
        v4 => v4,
    }
}

impl Queue {
    fn join(
        &mut self,
        address: IpAddr,
        name: Option<&str>,
        is_right: bool,
        now: Duration,
    ) -> oneshot::Receiver<()> {
        let network = network_of(address);
        // Wrong tokens count as a name of their address's own, so that stale ones slow no user elsewhere.
        let name = name.map(str::to_lowercase).ok_or(network);
        let hashes = [
            self.hasher.hash_one((network, &name)),
            self.hasher.hash_one(network),
            self.hasher.hash_one(&name),
        ];
        let (slots, (turn, waiter)) =
            (hashes.map(|hash| hash as usize % SLOTS), oneshot::channel());
        self.waiting.push(Attempt { slots, is_right, arrived_at: now, turn });
        self.serve(now);
        if self.waiting.len() > MAX_WAITING {
            let last = (0..self.waiting.len()).max_by_key(|index| self.rank(&self.waiting[*index]));
            self.waiting.remove(last.expect("the line is full"));
        }
        waiter
    }

    /// Gives their turn to all that there is room for.
    fn serve(&mut self, now: Duration) {
        self.served_at = now;
        self.waiting
            .retain(|attempt| !attempt.turn.is_closed() && now < attempt.arrived_at + PATIENCE);
        while let Some(index) = (0..self.waiting.len())
            .filter(|index| self.has_room(&self.waiting[*index], now))
            .min_by_key(|index| self.rank(&self.waiting[*index]))
        {
            let attempt = self.waiting.remove(index);
            if !attempt.is_right {
                self.charge(&attempt, now);
            }
            // Its client may have just left.
            let _ = attempt.turn.send(());
        }
    }

    fn clear_at(&self, attempt: &Attempt, kind: usize) -> Duration {
        self.clear_at.get(attempt.slots[kind]).map_or(Duration::ZERO, |times| times[kind])
    }

    fn has_room(&self, attempt: &Attempt, now: Duration) -> bool {
        ALLOWANCES.iter().enumerate().all(|(kind, allowance)| {
            self.clear_at(attempt, kind) <= now + allowance.interval * (allowance.at_once - 1)
        })
    }

    /// The least goes first. A failure sends all of that name and address behind the others that wait.
    fn rank(&self, attempt: &Attempt) -> Duration {
        self.clear_at(attempt, 0).max(attempt.arrived_at)
    }

    fn charge(&mut self, attempt: &Attempt, now: Duration) {
        self.clear_at.resize(SLOTS, Default::default());
        for (kind, allowance) in ALLOWANCES.iter().enumerate() {
            let clear_at = &mut self.clear_at[attempt.slots[kind]][kind];
            *clear_at = now.max(*clear_at) + allowance.interval;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use oneshot::error::TryRecvError;

    use super::*;

    const TICK: Duration = Duration::from_millis(50);
    const SECOND: Duration = Duration::from_secs(1);

    /// The address and the name of a guesser's attempt, by its number.
    type Aim = fn(u32) -> (IpAddr, String);

    /// Connections that each guess again as soon as they are answered, on a simulated clock.
    struct Attack {
        queue: Queue,
        now: Duration,
        aim: Aim,
        connections: Vec<Option<oneshot::Receiver<()>>>,
        sent: u32,
        judged: u32,
    }

    fn host(number: u32) -> IpAddr {
        Ipv4Addr::from_bits(number).into()
    }

    impl Attack {
        /// It has gone on for a minute.
        fn new(connections: usize, aim: Aim) -> Self {
            let connections = (0..connections).map(|_| None).collect();
            let mut attack =
                Self { queue: Queue::default(), now: TICK, aim, connections, sent: 0, judged: 0 };
            while attack.now < 60 * SECOND {
                attack.tick();
            }
            attack
        }

        fn tick(&mut self) {
            self.now += TICK;
            self.queue.serve(self.now);
            for connection in &mut self.connections {
                match connection.as_mut().map(oneshot::Receiver::try_recv) {
                    Some(Err(TryRecvError::Empty)) => continue,
                    answer => self.judged += u32::from(answer == Some(Ok(()))),
                }
                let (address, name) = (self.aim)(self.sent);
                self.sent += 1;
                *connection = Some(self.queue.join(address, Some(&name), false, self.now));
            }
        }

        /// How long it takes a pool of 50 connections that have the right password to get in.
        fn delay_of(&mut self, address: IpAddr, name: &str) -> Duration {
            let started = self.now;
            let pool = [(); 50].map(|()| self.queue.join(address, Some(name), true, started));
            for mut turn in pool {
                while let Err(error) = turn.try_recv() {
                    assert_eq!(error, TryRecvError::Empty, "it was turned away");
                    self.tick();
                }
            }
            self.now - started
        }
    }

    #[test]
    fn guesses_keep_to_their_rate_however_they_are_spread() {
        let aims: [(Aim, u32); 6] = [
            (|_| (host(1), "ann".to_owned()), 5 + 60),
            (|n| (host(1), ["ann", "ANN"][n as usize % 2].to_owned()), 5 + 60),
            (|n| (Ipv6Addr::from_bits(1 << 100 | u128::from(n)).into(), "ann".to_owned()), 5 + 60),
            (|n| (host(1), format!("user {n}")), 8 + 120),
            (|n| (host(n), "ann".to_owned()), 8 + 120),
            (|n| (Ipv4Addr::from_bits(n).to_ipv6_mapped().into(), "ann".to_owned()), 8 + 120),
        ];
        for (aim, most) in aims {
            for connections in [1, 100] {
                let judged = Attack::new(connections, aim).judged;
                assert!((most - 5..=most).contains(&judged), "{judged} of {most}");
            }
        }
    }

    #[test]
    fn a_guesser_that_never_stops_does_not_keep_the_user_out() {
        // Keys can share a slot by chance, which delays one that would not have waited.
        let least_delay = |connections, aim: Aim, address, name| {
            let delays = [(); 2].map(|()| Attack::new(connections, aim).delay_of(address, name));
            delays[0].min(delays[1])
        };
        let one: Aim = |_| (host(1), "ann".to_owned());
        assert_eq!(least_delay(200, one, host(2), "ann"), Duration::ZERO);
        assert_eq!(least_delay(200, one, host(1), "bob"), Duration::ZERO);
        // From the guesser's own address, the user waits for each of its guesses and then for room.
        assert!(least_delay(10, one, host(1), "ann") <= 11 * SECOND);
        assert!(
            least_delay(200, |n| (host(n % 4), "ann".to_owned()), host(9), "ann") <= 2 * SECOND
        );
        assert!(
            least_delay(200, |n| (host(1), format!("{}", n % 4)), host(1), "ann") <= 2 * SECOND
        );
    }

    #[test]
    fn the_line_is_bounded_and_a_flood_gives_up_its_places_to_others() {
        let (mut queue, now) = (Queue::default(), SECOND);
        let flood: Vec<_> =
            (0..1000).map(|n| queue.join(host(n % 2), Some("ann"), false, now)).collect();
        let mut turn = queue.join(host(9), Some("ann"), true, now);
        assert_eq!(queue.waiting.len(), MAX_WAITING);
        queue.serve(now + SECOND);
        assert_eq!(turn.try_recv(), Ok(()));
        drop(flood);
        queue.serve(now + SECOND);
        assert!(queue.waiting.is_empty());
    }
}
