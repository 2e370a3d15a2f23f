import pytest

from analysis.language.classifier import Classifier
from analysis.language.pretrained import EncoderUnavailable, locate


@pytest.fixture(scope="session")
def encoder_folder():
    try:
        return locate()
    except EncoderUnavailable as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def classifier(encoder_folder):
    return Classifier.load(encoder_folder)
