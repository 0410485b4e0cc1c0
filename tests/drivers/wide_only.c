/* An ODBC driver that has only the wide calls, as those of MySQL and SQL Server do. It passes them on to DRIVER. */
#include <dlfcn.h>

#define WORDS void *a, void *b, void *c, void *d, void *e, void *f, void *g, void *h, void *i, void *j
#define PASS(name) \
    short name(WORDS) { \
        static short (*own)(WORDS); \
        if (!own) own = dlsym(dlopen(DRIVER, RTLD_NOW | RTLD_DEEPBIND), #name); \
        return own(a, b, c, d, e, f, g, h, i, j); \
    }

PASS(SQLAllocHandle) PASS(SQLFreeHandle) PASS(SQLFreeStmt) PASS(SQLSetEnvAttr) PASS(SQLGetEnvAttr)
PASS(SQLDriverConnectW) PASS(SQLDisconnect) PASS(SQLGetInfoW) PASS(SQLEndTran)
PASS(SQLSetConnectAttrW) PASS(SQLGetConnectAttrW) PASS(SQLSetStmtAttrW) PASS(SQLGetStmtAttrW)
PASS(SQLExecDirectW) PASS(SQLPrepareW) PASS(SQLExecute) PASS(SQLBindParameter)
PASS(SQLNumResultCols) PASS(SQLColAttributeW) PASS(SQLDescribeColW)
PASS(SQLBindCol) PASS(SQLFetch) PASS(SQLGetData) PASS(SQLCloseCursor)
PASS(SQLGetDiagRecW) PASS(SQLGetDiagFieldW)
