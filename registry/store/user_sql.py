"""The process behind `Database.query`: SQL on standard input, Arrow on standard output, a refusal on standard error."""

import faulthandler
import sys

import duckdb
import pyarrow as pa

MEMORY = "2GB"
RESULT_BYTES = 1_000_000_000


def answer(path: str, sql: str) -> None:
    config = {"autoinstall_known_extensions": "false", "autoload_known_extensions": "false", "memory_limit": MEMORY}
    connection = duckdb.connect(path, read_only=True, config={**config, "temp_directory": ""})
    # Turning external access off leaves the store's own files writable; disabling the file system does not.
    connection.execute(
        "SET enable_progress_bar = false; SET enable_external_access = false; "
        "SET disabled_filesystems = 'LocalFileSystem'; SET lock_configuration = true"
    )
    statements = connection.extract_statements(sql)
    if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
        sys.exit("The store is read-only here: give one SELECT, DESCRIBE, SHOW or SUMMARIZE statement.")
    batches, size = connection.sql(sql).to_arrow_reader(50_000), 0
    with pa.ipc.new_stream(sys.stdout.buffer, batches.schema) as stream:
        for batch in batches:
            size += batch.nbytes
            if size > RESULT_BYTES:
                sys.exit("The result is larger than 1 GB. Add a WHERE or a LIMIT.")
            stream.write_batch(batch)


if __name__ == "__main__":
    # If the caller dies, nobody else would stop this process, and it would keep writers out.
    faulthandler.dump_traceback_later(float(sys.argv[2]) + 1, exit=True)
    try:
        answer(sys.argv[1], sys.stdin.buffer.read().decode())
    except (duckdb.Error, OSError) as error:
        sys.exit(str(error))
