//! Tokens that expire.

use std::net::Ipv4Addr;
use std::time::Duration;

use super::{DAY, Simulation};
use crate::engine::{Credentials, Origin};

#[tokio::test]
async fn what_a_token_opened_ends_when_it_expires() {
    let mut simulation = Simulation::new("CREATE USER u PASSWORD = 'pw'");
    let admin = &mut simulation.running.as_mut().unwrap().1;
    let added = admin.execute("ALTER USER u ADD TOKEN job DAYS_TO_EXPIRY = 1").unwrap();
    let (named, engine) = (added[0].rows[0][1].clone().unwrap(), admin.engine.clone());
    let origin = Origin { protocol: "test", address: Ipv4Addr::LOCALHOST.into() };
    let password = Credentials::Password { user: "u", password: "pw" };
    let login = engine.sign_in(engine.authenticate(password, origin).await.unwrap());
    let mut passes = Vec::new();
    for credentials in [Credentials::Token(&login), Credentials::Token(&named), password] {
        passes.push(engine.authenticate(credentials, origin).await.unwrap());
    }
    let steps = [
        (Duration::from_hours(11), [false, false, false]),
        (Duration::from_hours(2), [true, false, false]),
        (DAY, [true, true, false]),
    ];
    for (time, expected) in steps {
        simulation.jump(time);
        engine.services.end_revoked();
        let ended: Vec<_> =
            passes.iter().map(|pass| pass.new_activity().check().is_err()).collect();
        assert_eq!(ended, expected);
    }
}
