"""A cell that handed out GPUs before it had loadsensors."""

from .programs import script


def add_own_gpu_scripts(site, complex="gpus gpus INT <= YES JOB 0 0"):
    (folder := site.root / "site").mkdir(mode=0o755)
    prolog = script(
        folder / "pick-card",
        """
        for card in 0 1 2 3; do
            mkdir "$SGE_ROOT/card$card.lock" 2>/dev/null || continue
            echo "CUDA_VISIBLE_DEVICES=$card" >>"$SGE_JOB_SPOOL_DIR/environment"
            break
        done
        """,
    )
    sensor = script(
        folder / "gpu-sensor",
        r"while read -r r && [ -z $r ]; do printf 'begin\n%s:gpus_heat:40\nend\n' $HOST; done",
    )
    site.add_complexes(f"{complex}\ngpus_heat gpus_heat INT >= YES NO 0 0")
    site.qconf("-mattr", "exechost", "complex_values", "gpus=4", "node1")
    site.qconf("-mattr", "queue", "prolog", f"sgeadmin@{prolog}", "all.q")
    site.set_global(load_sensor=sensor)
