# Source this to run a temporary PostgreSQL server on loopback until the shell exits. It sets HYPERGNN_POSTGRES_URL.
postgres_bin=$(ls -d /usr/lib/postgresql/*/bin | sort -V | tail -n 1)
postgres_directory=$(mktemp -d)
postgres_password=$(python3 -c 'import secrets; print(secrets.token_hex(12))')
postgres_port=$(python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
echo "$postgres_password" >"$postgres_directory/password"
run_as_owner=
if [ "$(id -u)" = 0 ]; then  # PostgreSQL refuses to run as root
    chown -R postgres "$postgres_directory"
    run_as_owner="runuser -u postgres --"
fi

run_postgres_tool() (
    tool=$1
    shift
    cd "$postgres_directory" && $run_as_owner "$postgres_bin/$tool" -D data "$@" >/dev/null
)

trap 'run_postgres_tool pg_ctl stop -m immediate || true; rm -rf "$postgres_directory"' EXIT
run_postgres_tool initdb -U hypergnn -A scram-sha-256 --pwfile password -E UTF8 --locale C --no-sync
run_postgres_tool pg_ctl start -w -l log -o "-h 127.0.0.1 -p $postgres_port -k '' -F"
export HYPERGNN_POSTGRES_URL="postgresql+psycopg://hypergnn:$postgres_password@127.0.0.1:$postgres_port/postgres"
