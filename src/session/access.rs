//! The server's users, and what a read-only one may run.
//!
//! Such a user's statements are refused here before they do any work. Files and `remote_query()` are
//! refused when they are bound, and any change to what is shared once more when it is committed.

use farjoin_connector::{Name, Secret};

use super::{Scope, Session};
use crate::access::Access;
use crate::catalog::{Key, Kind, Object, Place, User};
use crate::statement::{Alteration, Existing, Path, Statement, UserChange};
use crate::store::new_id;
use crate::{Error, Result};

pub(crate) const ADMIN: &str = "admin";
const VERIFIER_PREFIX: &str = "SCRAM-SHA-256$";

/// What proves a password, in PostgreSQL's form. psql's `\password` sends it ready made.
pub(crate) fn verifier(password: &Secret) -> Result<String> {
    match password.expose() {
        "" => Err(Error::invalid("a password may not be empty")),
        made if made.starts_with(VERIFIER_PREFIX) => Ok(made.to_owned()),
        plain => Ok(postgres_protocol::password::scram_sha_256(plain.as_bytes())),
    }
}

impl Session {
    pub(super) fn authorize(&self, statement: &Statement, scope: &Scope) -> Result<()> {
        let Access::Reader(user, id) = &self.access else { return Ok(()) };
        // An open transaction would still see the user.
        if self.database.0.catalog()?.user(user).is_none_or(|now| now.id != *id) {
            return self.access.allows("go on, having been dropped");
        }
        // A name that means nothing is left for the statement to complain of.
        let is_own = |path: &Path| match scope.catalog.locate(path) {
            Ok(Place::Local(key)) => key.is_temp() || scope.catalog.get(&key).is_none(),
            other => other.is_err(),
        };
        let is_allowed = match statement {
            Statement::CreateTable(new) => new.creation.temp,
            Statement::CreateView(new) => new.creation.temp && !new.materialized,
            Statement::Insert { path, .. } | Statement::Update { path, .. } | Statement::Delete { path, .. } => {
                is_own(path)
            }
            Statement::Drop { kind: Kind::Table | Kind::View, paths, .. } | Statement::Truncate(paths) => {
                paths.iter().all(is_own)
            }
            Statement::Alter { path, action, .. } => is_own(path) && *action != Alteration::Promote,
            Statement::User(name, UserChange::Password(_)) => Name::fold(&name.text) == *user,
            Statement::CreateIndex(path) => is_own(path),
            Statement::Refresh(_) => false,
            other => other.only_reads(),
        };
        if is_allowed { Ok(()) } else { self.access.allows(&format!("run this {}", statement.command())) }
    }

    pub(super) async fn change_user(&self, name: &Name, change: &UserChange) -> Result<()> {
        let key = Key::user(&name.text);
        if key == Key::user(ADMIN) {
            return Err(Error::invalid("the password of admin is the one that the server is started with"));
        }
        self.change(|catalog| {
            match change {
                UserChange::Drop { if_exists: true } => {}
                UserChange::Create(_) => drop(catalog.admits(&key, Kind::User, Existing::Refuse)?),
                _ if catalog.get(&key).is_none() => return Err(Error::unknown("user", &name.text, catalog.users())),
                _ => {}
            }
            match change {
                UserChange::Create(password) | UserChange::Password(password) => {
                    let id = catalog.user(&name.text).map_or_else(new_id, |known| known.id);
                    catalog.put(key.clone(), &key.name, Object::User(User { id, verifier: verifier(password)?.into() }))
                }
                UserChange::Drop { .. } => drop(catalog.remove(&key)),
            }
            Ok(())
        })
        .await
    }

    /// Why a source cannot be reached tells its address, which is not for a read-only user.
    pub(crate) fn discreet(&self, error: Error) -> Error {
        use farjoin_connector::Error as Cause;
        match error {
            Error::Source { name, cause, .. }
                if self.access.is_reader() && !matches!(*cause, Cause::Refused { .. } | Cause::Value { .. }) =>
            {
                Error::Source {
                    name,
                    cause: Cause::unreachable("it cannot be reached; admin is told why").into(),
                    sql: None,
                }
            }
            other => other,
        }
    }
}
