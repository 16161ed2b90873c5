//! The worker. It needs no separate recovery: it finishes what the journal lists, whoever began it.

use std::path::Path;

use fencekv::{Batch, Effect, EffectRecovery, Entry, Owner, Protection, Store};

use super::Result;
use super::bucket::Bucket;
use super::service::Client;

pub(crate) const SCOPE: &str = "billing";

/// The three things that a worker touches.
pub(crate) struct Site {
    pub(crate) orders: Store,
    pub(crate) bucket: Bucket,
    pub(crate) payments: Client,
}

impl Site {
    pub(crate) fn open(dir: &Path, payments: Client) -> Result<Self> {
        let orders = Store::open_or_create(dir.join("orders"))?;
        let bucket = Bucket::open(&dir.join("bucket"), &orders)?;
        Ok(Self { orders, bucket, payments })
    }
}

/// What a worker is about to do. It can be paused or killed before any of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    FenceBucket,
    ReadOrders,
    Bill,
    ReadJournal,
    Charge,
    RecordCharge,
    LookForInvoice,
    Publish,
    RecordInvoice,
    Release,
}

/// Takes over, and works until nothing is left. `before` is called ahead of each step.
pub(crate) fn run(
    site: &Site,
    name: &str,
    before: &mut dyn FnMut(Step) -> Result<()>,
) -> Result<()> {
    let orders = site.orders.take_over(SCOPE, name)?;
    before(Step::FenceBucket)?;
    let bucket = site.bucket.fence(&orders)?;
    Worker { name, orders, bucket, payments: &site.payments, before }.work()
}

struct Worker<'a> {
    name: &'a str,
    orders: Owner,
    bucket: Owner,
    payments: &'a Client,
    before: &'a mut dyn FnMut(Step) -> Result<()>,
}

impl Worker<'_> {
    fn work(&mut self) -> Result<()> {
        (self.before)(Step::ReadOrders)?;
        for order in self.orders.prefix("due/")? {
            self.bill(&order?)?;
        }

        (self.before)(Step::ReadJournal)?;
        for effect in self.orders.unresolved_effects()? {
            let effect = effect?;
            match effect.protection.recovery() {
                EffectRecovery::Repeat => self.charge(&effect)?,
                EffectRecovery::FenceThenLook => self.publish(&effect)?,
                _ => return Err(format!("{} needs a person to reconcile it", effect.key).into()),
            }
        }

        (self.before)(Step::Release)?;
        self.orders.release()?;
        Ok(())
    }

    /// The change of state and both intents commit together, before anything leaves the store.
    fn bill(&mut self, order: &Entry) -> Result<()> {
        let (id, cents) = (str::from_utf8(order.key())?.trim_start_matches("due/"), order.value());
        let mut batch = Batch::new();
        batch.delete(order.key()).put(format!("billed/{id}"), cents);
        batch.begin_effect(format!("charge/{id}"), Protection::Idempotent, cents);
        batch.begin_effect(format!("invoice/{id}"), Protection::Fenced, cents);

        (self.before)(Step::Bill)?;
        self.orders.write(batch)?;
        Ok(())
    }

    /// No fence stops a replaced worker from calling the service. The key makes that harmless.
    fn charge(&mut self, effect: &Effect) -> Result<()> {
        (self.before)(Step::Charge)?;
        let payment = self.payments.charge(&effect.key, str::from_utf8(&effect.intent)?)?;

        (self.before)(Step::RecordCharge)?;
        self.record(effect, payment.as_bytes())
    }

    /// The bucket is fenced already, so what is missing now cannot arrive from a predecessor later.
    fn publish(&mut self, effect: &Effect) -> Result<()> {
        (self.before)(Step::LookForInvoice)?;
        let invoice = match self.bucket.get(&effect.key)? {
            Some(published) => published,
            None => {
                let cents = str::from_utf8(&effect.intent)?;
                let invoice = format!("{cents} cents, issued by {}", self.name);
                (self.before)(Step::Publish)?;
                self.bucket.put(&effect.key, &invoice)?;
                invoice.into_bytes()
            }
        };

        (self.before)(Step::RecordInvoice)?;
        self.record(effect, &invoice)
    }

    fn record(&self, effect: &Effect, outcome: &[u8]) -> Result<()> {
        let mut batch = Batch::new();
        batch.resolve_effect(&effect.key, outcome);
        self.orders.write(batch)?;
        Ok(())
    }
}
