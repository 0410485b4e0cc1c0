//! Finds a driver by its registered name or by a DSN, as `isql` would.
//!
//! Debian registers its drivers by bare file names, in a folder that only its own build of the
//! driver manager knows. The bundled manager is therefore given the whole path.

use std::path::{Path, PathBuf};

use farjoin_connector::{Error, Result};
use itertools::Itertools;
use odbc_api::Environment;

use crate::address::Address;
use crate::failure;

fn driver_folders() -> impl Iterator<Item = PathBuf> {
    let debian = format!("/usr/lib/{}-linux-gnu/odbc", std::env::consts::ARCH);
    [debian.as_str(), "/usr/lib64/unixODBC", "/usr/lib64/odbc", "/usr/lib/odbc", "/usr/lib64"]
        .map(PathBuf::from)
        .into_iter()
}

fn missing<'a>(kind: &str, name: &str, known: impl Iterator<Item = &'a String>) -> Error {
    let known = known.map(|name| format!("\"{name}\"")).join(", ");
    Error::Address(format!(
        "there is no ODBC {kind} \"{name}\"; {}",
        if known.is_empty() { "none is installed".to_owned() } else { format!("installed are {known}") }
    ))
}

/// Makes the address one that the manager can open, and returns the driver's library.
pub(crate) fn resolve(environment: &Environment, address: &mut Address) -> Result<String> {
    let dsn = address.get("DSN").filter(|_| address.get("Driver").is_none()).map(str::to_owned);
    let driver = match (&dsn, address.get("Driver")) {
        (Some(dsn), _) => {
            let sources = environment.data_sources().map_err(failure)?;
            let source = sources.iter().find(|source| source.server_name.eq_ignore_ascii_case(dsn));
            let source =
                source.ok_or_else(|| missing("data source", dsn, sources.iter().map(|source| &source.server_name)))?;
            profile(dsn, Some("Driver")).pop().unwrap_or(source.driver.clone())
        }
        (None, Some(driver)) => driver.to_owned(),
        (None, None) if address.get("FileDSN").is_some() => return Ok(String::new()),
        (None, None) => return Err(Error::Address("an ODBC address needs DSN=name or Driver={name}".to_owned())),
    };
    let drivers = environment.drivers().map_err(failure)?;
    let registered = drivers.iter().find(|known| known.description.eq_ignore_ascii_case(&driver));
    let library =
        match registered.map(|known| known.attributes.iter().find(|(key, _)| key.eq_ignore_ascii_case("Driver"))) {
            Some(library) => library.map_or(driver.clone(), |(_, library)| library.clone()),
            None if Path::new(&driver).extension().is_some_and(|extension| extension == "so")
                || Path::new(&driver).exists() =>
            {
                driver
            }
            None => return Err(missing("driver", &driver, drivers.iter().map(|known| &known.description))),
        };
    if let Some(path) = driver_folders()
        .map(|folder| folder.join(&library))
        .find(|path| cfg!(feature = "bundled") && Path::new(&library).is_relative() && path.is_file())
    {
        address.remove("Driver");
        address.remove("DSN");
        address.default_to("Driver", &path.to_string_lossy());
        // A manager takes either a driver or a DSN, so the DSN's attributes are spelled out.
        for key in dsn.iter().flat_map(|dsn| profile(dsn, None)) {
            let aliases: &[&str] = match key.to_lowercase().as_str() {
                "uid" | "user" | "username" => &["uid", "user", "username"],
                "pwd" | "password" => &["pwd", "password"],
                "server" | "servername" => &["server", "servername"],
                _ => &[],
            };
            if aliases.iter().all(|alias| address.get(alias).is_none()) {
                address.default_to(&key, &dsn.iter().flat_map(|dsn| profile(dsn, Some(&key))).join(""));
            }
        }
    }
    Ok(library)
}

/// A value of a DSN in `odbc.ini`, or without a key all its keys.
#[cfg(all(unix, feature = "bundled"))]
fn profile(dsn: &str, key: Option<&str>) -> Vec<String> {
    use std::ffi::{CString, c_char, c_int};
    unsafe extern "C" {
        fn SQLGetPrivateProfileString(
            section: *const c_char,
            key: *const c_char,
            default: *const c_char,
            out: *mut c_char,
            size: c_int,
            file: *const c_char,
        ) -> c_int;
    }
    const SIZE: u16 = 16 << 10;
    let (Ok(section), Ok(key)) = (CString::new(dsn), key.map(CString::new).transpose()) else { return Vec::new() };
    let mut out = vec![0_u8; SIZE.into()];
    let key = key.as_ref().map_or(std::ptr::null(), |key| key.as_ptr());
    // SAFETY: the strings end in NUL and outlive the call, and `out` has the size that is passed.
    unsafe {
        SQLGetPrivateProfileString(
            section.as_ptr(),
            key,
            c"".as_ptr(),
            out.as_mut_ptr().cast(),
            SIZE.into(),
            c"odbc.ini".as_ptr(),
        )
    };
    out.split(|byte| *byte == 0)
        .take_while(|text| !text.is_empty())
        .map(|text| String::from_utf8_lossy(text).into_owned())
        .collect()
}

/// The machine's own manager reads its DSNs by itself.
#[cfg(not(all(unix, feature = "bundled")))]
fn profile(_dsn: &str, _key: Option<&str>) -> Vec<String> {
    Vec::new()
}
