//! Leaves closing a cursor to the freeing of its statement. odbc-api panics if closing fails, as it does once the
//! statement has been cancelled or the link is gone.

use std::mem::ManuallyDrop;

use odbc_api::handles::{AnyHandle, SqlResult, Statement};
use odbc_api::sys::{HStmt, Handle, HandleType};
use odbc_api::{Cursor, CursorImpl};

/// The cursor must only borrow its statement, which would otherwise never be freed.
pub(crate) fn unclosed<C: Cursor>(mut cursor: C) -> CursorImpl<Unclosed<C>> {
    let statement = cursor.as_stmt_ref().as_sys();
    // SAFETY: the statement has an open cursor, since it is that of one.
    unsafe { CursorImpl::new(Unclosed { statement, _borrow: ManuallyDrop::new(cursor) }) }
}

pub(crate) struct Unclosed<C> {
    statement: HStmt,
    _borrow: ManuallyDrop<C>,
}

// SAFETY: it is a statement's handle, and valid for as long as the cursor that borrows that statement.
unsafe impl<C> AnyHandle for Unclosed<C> {
    fn as_handle(&self) -> Handle {
        self.statement.as_handle()
    }

    fn handle_type(&self) -> HandleType {
        HandleType::Stmt
    }
}

impl<C> Statement for Unclosed<C> {
    fn as_sys(&self) -> HStmt {
        self.statement
    }

    fn end_cursor_scope(&mut self) -> SqlResult<()> {
        SqlResult::Success(())
    }
}
