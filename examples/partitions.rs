//! A tokio consumer of 500 partitions, through a rebalance.
//!
//! Each partition is a scope. Its generations come from the group's own coordinator, and its offset
//! is a sequence that moves in the same batch as the state. A consumer that misses the rebalance is
//! refused, and every record counts once.
//!
//! Run it with `cargo run --example partitions`.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use fencekv::{
    Authority, Batch, Change, Claim, Error, Grant, Incarnation, Options, Owner, Store, Takeover,
    Vouch,
};
use tokio::task::JoinSet;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const PARTITIONS: usize = 500;
/// Every partition's records, as offset and amount. Offsets have gaps, as in a compacted topic.
const RECORDS: [(u64, u64); 6] = [(1, 10), (2, 20), (5, 30), (6, 40), (9, 50), (14, 60)];

/// Stands for a consumer group's coordinator.
#[derive(Clone, Default)]
struct Coordinator(Arc<Mutex<Group>>);

#[derive(Default)]
struct Group {
    generation: u64,
    /// For each life of a partition: the generation given last, and the hash of the claim.
    assigned: HashMap<(String, Incarnation), (u64, String)>,
}

impl Coordinator {
    /// One rebalance: these claims get their partitions, at the group's next generation.
    fn assign(&self, claims: &[(Claim, Incarnation)]) -> u64 {
        let mut group = self.0.lock().unwrap();
        group.generation += 1;
        let generation = group.generation;
        for (claim, incarnation) in claims {
            group
                .assigned
                .insert((claim.scope().into(), *incarnation), (generation, claim.hash_hex()));
        }
        generation
    }
}

impl Authority for Coordinator {
    fn name(&self) -> &str {
        "consumer-group"
    }

    fn vouch(&self, grant: &Grant) -> Vouch {
        let token = grant.token();
        let partition = (token.scope().into(), token.incarnation());
        let claimed = (token.generation().get(), token.claim().hash_hex());
        if self.0.lock().unwrap().assigned.get(&partition) == Some(&claimed) {
            Vouch::Yes
        } else {
            Vouch::No("the coordinator made no such assignment".into())
        }
    }
}

/// Has the coordinator assign the partitions, and installs the grants.
async fn join(
    store: &Store,
    coordinator: &Coordinator,
    consumer: &str,
    partitions: impl Iterator<Item = &String>,
) -> Result<Vec<Owner>> {
    // The incarnation is read before contending, so that a number cannot outlive its scope.
    let claims = partitions
        .map(|partition| {
            Ok((Claim::new(partition, consumer)?, store.scope(partition)?.incarnation))
        })
        .collect::<Result<Vec<_>>>()?;
    let generation = coordinator.assign(&claims);

    // All are queued before any is awaited, so they share their syncs.
    let mut installs = Vec::new();
    for (claim, incarnation) in &claims {
        let grant = Grant::new(claim, *incarnation, generation);
        installs.push(store.submit_takeover_async(Takeover::grant(&grant)).await);
    }
    all(installs).await
}

/// The batch that counts one record: the state and the offset move together or not at all.
fn count(from: u64, offset: u64, total: u64) -> Batch {
    let mut batch = Batch::new();
    batch.advance("offset", from, offset).put("total", total.to_string());
    batch
}

/// Goes on from wherever the partition's last owner got to, up to the offset `end`.
async fn consume(owner: Owner, end: u64) -> Result<()> {
    let mut at = owner.sequence("offset")?;
    let mut total = number(owner.get("total")?)?;

    let (mut pipeline, mut commits) = (owner.pipeline(), Vec::new());
    for (offset, amount) in RECORDS {
        if at < offset && offset <= end {
            total += amount;
            commits.push(pipeline.submit_async(count(at, offset, total)).await);
            at = offset;
        }
    }
    all(commits).await.map(drop)
}

/// Runs a task for each partition.
async fn consume_all(owners: &[Owner], end: u64) -> Result<()> {
    let tasks: JoinSet<_> = owners.iter().map(|owner| consume(owner.clone(), end)).collect();
    tasks.join_all().await.into_iter().collect()
}

#[tokio::main]
pub(crate) async fn main() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let coordinator = Coordinator::default();
    let store = Options::new().authority(coordinator.clone()).create(dir.path())?;

    let partitions: Vec<_> = (0..PARTITIONS).map(|number| format!("orders-{number}")).collect();
    let mut creations = Vec::new();
    for partition in &partitions {
        creations.push(store.submit_change_async(Change::create(partition)).await);
    }
    all(creations).await?;

    let a = join(&store, &coordinator, "consumer-a", partitions.iter()).await?;
    consume_all(&a, 5).await?;
    println!("A gets all {} partitions, and consumes each up to offset 5.", a.len());

    assert!(a[0].submit_async(count(2, 5, 60)).await.await?.repeat);
    println!("A sends a batch twice. The sequence shows it to be a repeat, and nothing changes.");

    let b = join(&store, &coordinator, "consumer-b", partitions.iter().step_by(2)).await?;
    println!("A rebalance gives {} of them to B, at generation {}.", b.len(), b[0].generation());

    let mut late = Vec::new();
    for owner in &a {
        late.push(owner.submit_async(count(5, 6, 100)).await);
    }
    let mut kept = Vec::new();
    for (owner, commit) in a.into_iter().zip(late) {
        match commit.await {
            Ok(_) => kept.push(owner),
            Err(Error::Stale { .. }) => {}
            Err(error) => return Err(error.into()),
        }
    }
    assert_eq!(kept.len(), PARTITIONS - b.len());
    println!("A has not heard, and writes to all. {} writes are refused as stale.", b.len());

    let invented = Grant::new(&Claim::new(b[0].scope(), "consumer-a")?, b[0].incarnation(), 99);
    let refusal = store.submit_takeover_async(Takeover::grant(&invented)).await.await.unwrap_err();
    assert!(matches!(refusal, Error::NotAuthorized { .. }));
    println!("A higher number does not help it: {refusal}.");

    tokio::try_join!(consume_all(&kept, u64::MAX), consume_all(&b, u64::MAX))?;
    let sum: u64 = RECORDS.iter().map(|(_, amount)| amount).sum();
    for partition in &partitions {
        let view = store.view(partition)?;
        assert_eq!((view.sequence("offset")?, number(view.get("total")?)?), (14, sum));
    }
    println!("Both go on from the stored offsets. Every total is {sum}: each record counted once.");
    Ok(store.close()?)
}

async fn all<T>(queued: Vec<impl Future<Output = fencekv::Result<T>>>) -> Result<Vec<T>> {
    let mut answers = Vec::new();
    for pending in queued {
        answers.push(pending.await?);
    }
    Ok(answers)
}

fn number(value: Option<Vec<u8>>) -> Result<u64> {
    value.map_or(Ok(0), |value| Ok(String::from_utf8(value)?.parse()?))
}
