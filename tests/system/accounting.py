"""slurmdbd on a MariaDB of its own, so that a job's account and QOS are real."""

from tests.support.needs import need_program

# Every user is in every account, and may ask for every QOS. The first of each is the default.
ACCOUNTS, QOS = ("physics", "chemistry"), ("normal", "high", "low")

_SLURM_CONF = """\
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePass={home}/munge.sock
AccountingStorageEnforce=associations,qos
AccountingStorageTRES=gres/gpu
AccountingStoreFlags=job_comment"""
_SLURMDBD_CONF = """\
AuthInfo=socket={home}/munge.sock
DbdHost=localhost
SlurmUser=root
PidFile={home}/slurmdbd.pid
LogFile={home}/slurmdbd.log
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser=root
"""
# The database has no passwords, and only the cluster's private network reaches it. slurmdbd
# could create it, but libmariadb 11.8.9 fails every query that follows a refused connection.
_BOOT = """\
database="--no-defaults --user=root --datadir=/run/database --innodb-log-file-size=8M"
mariadb-install-db $database --skip-test-db --skip-name-resolve >slurm-database.log 2>&1
mariadbd $database --socket=/run/database/socket --bind-address=127.0.0.1 --skip-grant-tables \\
    2>>slurm-database.log &
until grep -q 'ready for connections' slurm-database.log; do kill -0 $!; sleep 0.1; done
mariadb --no-defaults --socket=/run/database/socket -e 'create database slurm_acct_db'
slurmdbd -D 2>/dev/null &
until sacctmgr list cluster >/dev/null 2>&1; do kill -0 $!; sleep 0.1; done
sacctmgr -iQ add cluster test
sacctmgr -iQ add qos {further_qos}
for account in {accounts}; do
    sacctmgr -iQ add account $account
    sacctmgr -iQ add user {users} account=$account qos={qos} defaultqos=normal
done"""


def prepare(home, users):
    """Gives its lines of slurm.conf, and the commands to run between munged and slurmctld."""
    for program in ("mariadbd", "mariadb", "slurmdbd", "sacctmgr"):
        need_program(program)
    conf = home / "slurmdbd.conf"
    conf.touch(0o600)
    conf.write_text(_SLURMDBD_CONF.format(home=home))
    return _SLURM_CONF.format(home=home), _BOOT.format(
        users=",".join(user.pw_name for user in users),
        accounts=" ".join(ACCOUNTS),
        qos=",".join(QOS),
        further_qos=",".join(QOS[1:]),
    )
