"""Errors that commands and nodes print as one line. Any other exception keeps its traceback."""


class IsovistError(Exception):
    """An expected failure. The message names the cause and, where known, the remedy."""


class InputError(IsovistError, ValueError):
    """An argument, file or message that cannot be used."""


class SettingsError(InputError):
    """A setting, option or ROS parameter that is unknown or out of range."""


class FileFormatError(InputError):
    """A file that is damaged, of another format, or of an unsupported version."""


class SensorDataError(InputError):
    """A sensor message that is malformed or inconsistent with earlier ones."""


class PoseError(InputError):
    """A pose that is invalid, or a transform that is not available."""


class ExecutionError(IsovistError):
    """A failure on valid input, such as diverged training or a killed worker process."""
