"""Spark and the Hive metastore that comes with it, on loopback."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

from lakehouse_tests.servers.process import HOST, START_SECONDS, free_port

# Hive 2.3's own `main` listens on every interface, so this serves its handler instead.
LAUNCHER = """
import java.net.InetSocketAddress;
import org.apache.hadoop.hive.conf.HiveConf;
import org.apache.hadoop.hive.metastore.*;
import org.apache.thrift.server.TThreadPoolServer;
import org.apache.thrift.transport.TServerSocket;

public class Metastore {
    public static void main(String[] address) throws Exception {
        HiveConf conf = new HiveConf(HiveMetaStore.HMSHandler.class);
        IHMSHandler handler = RetryingHMSHandler.getProxy(
            conf, new HiveMetaStore.HMSHandler("tests", conf, false), false);
        org.apache.hadoop.hive.metastore.txn.TxnDbUtil.prepDb(conf); // The tables for locks
        TServerSocket socket = new TServerSocket(
            new InetSocketAddress(address[0], Integer.parseInt(address[1])));
        new TThreadPoolServer(
            new TThreadPoolServer.Args(socket).processor(new TSetIpAddressProcessor<>(handler))).serve();
    }
}
"""
QUICK_JVM = "-XX:TieredStopAtLevel=1"
SMALL_SPARK = {"spark.sql.shuffle.partitions": "1", "spark.driver.extraJavaOptions": QUICK_JVM}


@contextmanager
def hive_metastore():
    """Yields its address. It runs as this user, since it looks at the folders that it registers."""
    jars = Path(find_spec("pyspark").origin).with_name("jars")
    with tempfile.TemporaryDirectory(prefix="lakehouse-metastore-") as name:
        folder, port = Path(name), free_port()
        (folder / "Metastore.java").write_text(LAUNCHER)
        settings = {
            "javax.jdo.option.ConnectionURL": "jdbc:derby:memory:metastore;create=true",
            "datanucleus.connectionPoolingType": "HikariCP",
            "datanucleus.schema.autoCreateAll": "true",
            "hive.metastore.schema.verification": "false",
            "hive.metastore.warehouse.dir": f"file:{folder}/warehouse",
        }
        options = [QUICK_JVM, "-cp", f"{jars}/*", *(f"-D{key}={value}" for key, value in settings.items())]
        # The class for locks names BoneCP, which Spark leaves out. Only the verifier would look for it.
        options += ["-XX:+UnlockDiagnosticVMOptions", "-XX:-BytecodeVerificationRemote"]
        command = [shutil.which("java"), *options, "Metastore.java", HOST, str(port)]
        log = folder / "server.log"
        with (
            log.open("wb") as output,
            subprocess.Popen(command, cwd=folder, stdout=output, stderr=output) as java,
        ):
            try:
                deadline = time.monotonic() + START_SECONDS
                while not _is_listening(port):
                    assert java.poll() is None, log.read_text()[-4000:]
                    assert time.monotonic() < deadline, log.read_text()[-4000:]
                    time.sleep(0.2)
                yield f"thrift://{HOST}:{port}"
            finally:
                java.kill()


@contextmanager
def spark_with_hive(url, folder):
    from pyspark.sql import SparkSession

    settings = SMALL_SPARK | {
        "spark.master": "local[1]",
        "spark.driver.host": HOST,
        "spark.driver.bindAddress": HOST,
        "spark.ui.enabled": "false",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.warehouse.dir": str(folder),
        "spark.hadoop.hive.metastore.uris": url,
    }
    with mock.patch.dict(os.environ, SPARK_LOCAL_IP=HOST, PYSPARK_PYTHON=sys.executable):
        session = SparkSession.builder.config(map=settings).enableHiveSupport().getOrCreate()
    with session:
        yield session


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
