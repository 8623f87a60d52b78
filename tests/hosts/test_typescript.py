from tests.support.manual import ROOT


async def test_the_client_builds_from_the_servers_document_and_passes_its_tests(live, run):
    folder, token = ROOT / "clients/typescript", (await live.memory.create_token("operator", "operator")).token
    await run("npm", "run", "build", cwd=folder)
    await run("npm", "test", cwd=folder, OPERATOR_TOKEN=token)

    assert await live.texts("web:笔记&notes") == ["Atlas slips to May 9，延期了"]
