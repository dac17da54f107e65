from loadsensors.admin.settings import Setting
from loadsensors.admin.step import Step
from loadsensors.config.model import Config
from loadsensors.gridengine import mail
from loadsensors.probes.gpu import Gpu


class MailerNotes(Step):
    """An exec host may not be allowed to ask qmaster for the cell's mailer."""

    key = "mailer-notes"
    title = "The mailer, for idle jobs"

    def wanted(self, config: Config) -> dict[Setting, str]:
        probes = config.probes.values()
        everywhere = (*probes, *(each.probe for probe in probes for each in probe.host_variants))
        if not any(isinstance(each, Gpu) and each.idle_action != "report" for each in everywhere):
            return {}
        notes = " ".join(map("=".join, mail.mailers(self.cluster).items()))
        return {Setting("file", mail.NOTES): notes}
