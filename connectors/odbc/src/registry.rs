//! Finds a driver by its registered name or by a DSN, as `isql` would.
//!
//! Debian registers its drivers by bare file names, in a folder that only its own build of the
//! driver manager knows. The bundled manager is therefore given the whole path.

use std::ffi::{CStr, CString, c_char, c_int};
use std::path::{Path, PathBuf};

use farjoin_connector::{Error, Result};
use itertools::Itertools;

use crate::address::Address;

const SOURCES: &CStr = c"odbc.ini";
const DRIVERS: &CStr = c"odbcinst.ini";

fn driver_folders() -> impl Iterator<Item = PathBuf> {
    let debian = format!("/usr/lib/{}-linux-gnu/odbc", std::env::consts::ARCH);
    [debian.as_str(), "/usr/lib64/unixODBC", "/usr/lib64/odbc", "/usr/lib/odbc", "/usr/lib64"]
        .map(PathBuf::from)
        .into_iter()
}

/// The section of a file that has this name, as the file spells it.
fn section(file: &CStr, kind: &str, name: &str) -> Result<String> {
    let is_entry = |known: &String| !["ODBC", "ODBC Data Sources", "ODBC Drivers"].contains(&known.as_str());
    let known = profile(file, None, None).into_iter().filter(is_entry).unique().collect_vec();
    known.iter().find(|known| known.eq_ignore_ascii_case(name)).cloned().ok_or_else(|| {
        let known = known.iter().map(|name| format!("\"{name}\"")).join(", ");
        let known = if known.is_empty() { "none is installed".to_owned() } else { format!("installed are {known}") };
        Error::Address(format!("there is no ODBC {kind} \"{name}\"; {known}"))
    })
}

fn driver_in(file: &CStr, section: &str) -> String {
    profile(file, Some(section), Some("Driver")).pop().unwrap_or_default()
}

/// Makes the address one that the manager can open, and returns the driver's library.
pub(crate) fn resolve(address: &mut Address) -> Result<String> {
    let dsn = address.get("DSN").filter(|_| address.get("Driver").is_none());
    let dsn = dsn.map(|dsn| section(SOURCES, "data source", dsn)).transpose()?;
    let driver = match (&dsn, address.get("Driver")) {
        (Some(dsn), _) => driver_in(SOURCES, dsn),
        (None, Some(driver)) => driver.to_owned(),
        (None, None) => return Err(Error::Address("an ODBC address needs DSN=name or Driver={name}".to_owned())),
    };
    let library = match section(DRIVERS, "driver", &driver) {
        Ok(registered) => driver_in(DRIVERS, &registered),
        Err(_) if Path::new(&driver).extension().is_some_and(|end| end == "so") || Path::new(&driver).exists() => {
            driver
        }
        Err(missing) => return Err(missing),
    };
    if let Some(path) = driver_folders()
        .map(|folder| folder.join(&library))
        .find(|path| cfg!(feature = "bundled") && Path::new(&library).is_relative() && path.is_file())
    {
        address.remove("Driver");
        address.remove("DSN");
        address.default_to("Driver", &path.to_string_lossy());
        // A manager takes either a driver or a DSN, so the DSN's attributes are spelled out.
        for key in dsn.iter().flat_map(|dsn| profile(SOURCES, Some(dsn), None)) {
            let aliases: &[&str] = match key.to_lowercase().as_str() {
                "uid" | "user" | "username" => &["uid", "user", "username"],
                "pwd" | "password" => &["pwd", "password"],
                "server" | "servername" => &["server", "servername"],
                _ => &[],
            };
            if aliases.iter().all(|alias| address.get(alias).is_none()) {
                address.default_to(&key, &dsn.iter().flat_map(|dsn| profile(SOURCES, Some(dsn), Some(&key))).join(""));
            }
        }
        return Ok(path.to_string_lossy().into_owned());
    }
    Ok(library)
}

/// A value in one of the manager's files, or without a key a section's keys, or without a section all sections.
///
/// unixODBC's SQLDrivers would list them too, but it writes a byte past its buffer.
fn profile(file: &CStr, section: Option<&str>, key: Option<&str>) -> Vec<String> {
    #[cfg_attr(not(feature = "bundled"), link(name = "odbcinst"))]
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
    let [Ok(section), Ok(key)] = [section, key].map(|text| text.map(CString::new).transpose()) else {
        return Vec::new();
    };
    let [section, key] = [&section, &key].map(|text| text.as_ref().map_or(std::ptr::null(), |text| text.as_ptr()));
    let mut out = vec![0_u8; usize::from(SIZE) + 2];
    // SAFETY: the strings end in NUL and outlive the call, and `out` has more than the size that is passed.
    unsafe {
        SQLGetPrivateProfileString(section, key, c"".as_ptr(), out.as_mut_ptr().cast(), SIZE.into(), file.as_ptr())
    };
    out.split(|byte| *byte == 0)
        .take_while(|text| !text.is_empty())
        .map(|text| String::from_utf8_lossy(text).into_owned())
        .collect()
}
