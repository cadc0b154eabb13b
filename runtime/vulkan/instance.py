"""The Vulkan loader, its devices in order of preference, and the validation layer."""

from __future__ import annotations

import functools
import os
from typing import Any

from ...ir.errors import InternalError, TargetError

API_VERSION = 1 << 22 | 2 << 12  # 1.2
_LAYER = "VK_LAYER_KHRONOS_validation"
_PREFERENCE = ("DISCRETE_GPU", "INTEGRATED_GPU", "VIRTUAL_GPU", "OTHER", "CPU")
_NO_ROOM = ("VkErrorOutOfHostMemory", "VkErrorOutOfDeviceMemory", "VkErrorTooManyObjects")
_DRIVER = "install your GPU's Vulkan driver, or mesa-vulkan-drivers to run on the CPU"


def _bindings() -> Any:
    try:
        import vulkan
    except ImportError:
        raise TargetError("the package vulkan is not installed", "pip install vulkan") from None
    except OSError:
        raise TargetError("the Vulkan loader (libvulkan) is not installed", _DRIVER) from None
    return vulkan


def _failure(name: str, error: type[Exception]) -> Exception:
    if error.__name__ in _NO_ROOM:
        return MemoryError(f"{name} failed: {error.__name__}")
    if error.__name__ == "VkErrorIncompatibleDriver":
        return TargetError("no Vulkan driver is installed", _DRIVER)
    return TargetError(f"{name} failed: {error.__name__}")


class Instance:
    def __init__(self) -> None:
        self.vk = vk = _bindings()
        self.process = os.getpid()
        self._reports: list[str] = []
        validates = os.environ.get("TILEWRIGHT_VULKAN_VALIDATION", "") not in ("", "0")
        application = vk.VkApplicationInfo(pEngineName="Tilewright", apiVersion=API_VERSION)
        options = self._validation_options() if validates else {}
        description = vk.VkInstanceCreateInfo(pApplicationInfo=application, **options)
        self._handle = self.call("vkCreateInstance", description, None)
        if validates:
            self._listen()

    def call(self, name: str, *arguments: Any) -> Any:
        """Call through the bindings, which return what the function makes."""
        try:
            return getattr(self.vk, name)(*arguments)
        except (self.vk.VkError, self.vk.VkException) as error:
            raise _failure(name, type(error)) from None

    def call_directly(self, name: str, *arguments: Any) -> None:
        """Call the loader itself, which is several times faster."""
        if result := getattr(self.vk.lib, name)(*arguments):
            raise self.failure(name, result)

    def failure(self, name: str, result: int) -> Exception:
        return _failure(name, self.vk.exception_codes.get(result, RuntimeError))

    def devices(self) -> list[Any]:
        vk = self.vk
        kinds = [getattr(vk, f"VK_PHYSICAL_DEVICE_TYPE_{name}") for name in _PREFERENCE]
        handles = list(self.call("vkEnumeratePhysicalDevices", self._handle))
        return sorted(
            handles, key=lambda x: kinds.index(vk.vkGetPhysicalDeviceProperties(x).deviceType)
        )

    def raise_reports(self) -> None:
        """Raise what the validation layer has found since the last time."""
        if self._reports:
            reports, self._reports = self._reports, []
            raise InternalError("\n".join(["Vulkan's validation layer reports:", *reports]))

    def _validation_options(self) -> dict[str, Any]:
        vk = self.vk
        if _LAYER not in [each.layerName for each in vk.vkEnumerateInstanceLayerProperties()]:
            raise TargetError(
                f"the layer {_LAYER} is not installed",
                "install vulkan-validationlayers, or unset TILEWRIGHT_VULKAN_VALIDATION",
            )
        hazards = [vk.VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT]
        return {
            "pNext": vk.VkValidationFeaturesEXT(pEnabledValidationFeatures=hazards),
            "ppEnabledLayerNames": [_LAYER],
            "ppEnabledExtensionNames": ["VK_EXT_debug_utils", "VK_EXT_validation_features"],
        }

    def _listen(self) -> None:
        vk = self.vk

        def record(severity: int, kinds: int, data: Any, context: Any) -> int:
            self._reports.append(vk.ffi.string(data.pMessage).decode(errors="replace"))
            return 0

        description = vk.VkDebugUtilsMessengerCreateInfoEXT(
            messageSeverity=vk.VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT
            | vk.VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
            messageType=vk.VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT,
        )
        self._callback = vk.ffi.callback("PFN_vkDebugUtilsMessengerCallbackEXT", record)
        description.pfnUserCallback = self._callback
        create = vk.vkGetInstanceProcAddr(self._handle, "vkCreateDebugUtilsMessengerEXT")
        create(self._handle, description, None)


@functools.cache
def the_instance() -> Instance:
    return Instance()
