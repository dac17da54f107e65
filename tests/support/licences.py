"""A stand-in FlexLM server. Programs really take its seats, and are denied when there are none."""

import os

from .programs import script, write


class LicenceServer:
    """It serves the feature CAD. A seat is a file that names its holder."""

    def __init__(self, folder, issued):
        self._folder, self._seats = folder, folder / "seats"
        for each in (folder, self._seats):
            each.mkdir()
            each.chmod(0o777)
        for name in ("lock", "log", "queries"):
            write(folder / name, "", 0o666)
        self.lmstat = script(
            folder / "lmstat",
            f"""
            cd {folder}; echo >>queries
            [ -e down ] && echo "Error getting status: Cannot connect to license server (-15,570)" && exit
            holders=$(flock lock sh -c 'cat seats/* 2>/dev/null')
            echo "Users of CAD:  (Total of {issued} licenses issued;  Total of $(echo "$holders" | grep -c .) licenses in use)"
            echo "$holders" | sed -n 's|..*|    & /dev/tty (v1.0) (lic1/27000 101), start Mon 1/5 9:00|p'
            """,
        )
        #: `use DELAY COMMAND` starts up, takes a seat, runs the command, and gives it back.
        self.use = script(
            folder / "use",
            f"""
            cd {folder}; echo "start $JOB_ID" >>log; sleep $1
            exec 9>lock; flock 9
            if [ $(ls seats | wc -l) -lt {issued} ]; then
                echo "$(id -un) $(hostname | tr a-z A-Z).example.com" >seats/$$
            else
                echo "denied $JOB_ID" >>log
            fi
            flock -u 9
            eval "$2"
            rm -f seats/$$; echo "end $JOB_ID" >>log
            """,
        )

    def set_outsiders(self, count):
        for number in range(count):
            os.replace(
                write(self._folder / "next", "carol desk7\n"), self._seats / f"outside{number}"
            )
        for path in self._seats.glob("outside*"):
            if int(path.name.removeprefix("outside")) >= count:
                path.unlink()

    def set_down(self, down):
        (self._folder / "down").touch() if down else (self._folder / "down").unlink()

    def in_use(self):
        return len(os.listdir(self._seats))

    def queries(self):
        return (self._folder / "queries").stat().st_size

    def events(self):
        return [line.split()[0] for line in (self._folder / "log").read_text().splitlines()]
